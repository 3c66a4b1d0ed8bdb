#include "studio/courier.h"

#include "studio/output.h"

#include <string.h>

static void release(lamna_delivery *delivery) {
    lamna_free((void *)delivery->picture.pixels);
    lamna_settings_release(&delivery->record);
}

static void deliver(const lamna_delivery *d, lamna_error *failure) {
    const lamna_observer *o = &d->observer;
    if (!d->picture.pixels) {
        o->finish(o->context, d->outcome.code != LAMNA_OK ? &d->outcome : failure,
                  d->has_reply ? &d->reply : NULL);
        *failure = (lamna_error){0};
    } else if (failure->code == LAMNA_OK) {
        void *png = NULL;
        size_t size = 0;
        if (lamna_output_encode(&d->picture, &d->record, &png, &size, failure) &&
            o->picture(o->context, d->number, &d->record, png, size, failure))
            *failure = (lamna_error){0};
        lamna_image_free(png);
    }
}

static void *carry(void *context) {
    lamna_courier *c = context;
    lamna_lock_enter(&c->lock);
    for (;;) {
        while (c->count == 0 && !c->is_stopping) lamna_lock_wait(&c->lock);
        if (c->count == 0) break;
        lamna_delivery *delivery = &c->deliveries[c->first];
        lamna_error failure = c->failure;
        lamna_lock_leave(&c->lock);
        deliver(delivery, &failure);
        const bool is_end = !delivery->picture.pixels;
        release(delivery);

        lamna_lock_enter(&c->lock);
        c->failure = failure;
        c->first = (c->first + 1) % LAMNA_MOST_DELIVERIES;
        c->count--;
        c->ends -= is_end;
        lamna_lock_wake(&c->lock);
    }
    lamna_lock_leave(&c->lock);
    return NULL;
}

bool lamna_courier_start(lamna_courier *courier, lamna_error *err) {
    *courier = (lamna_courier){0};
    lamna_lock_init(&courier->lock);
    return lamna_thread_start(&courier->thread, carry, courier, err);
}

void lamna_courier_stop(lamna_courier *courier) {
    lamna_lock_enter(&courier->lock);
    courier->is_stopping = true;
    lamna_lock_wake(&courier->lock);
    lamna_lock_leave(&courier->lock);
    lamna_thread_join(&courier->thread);
    lamna_lock_destroy(&courier->lock);
}

void lamna_courier_settle(lamna_courier *courier) {
    lamna_lock_enter(&courier->lock);
    while (courier->count > 0) lamna_lock_wait(&courier->lock);
    lamna_lock_leave(&courier->lock);
}

static bool post(lamna_courier *c, const lamna_delivery *delivery, lamna_error *err) {
    lamna_lock_enter(&c->lock);
    while (c->count == LAMNA_MOST_DELIVERIES) lamna_lock_wait(&c->lock);
    const bool ok = c->ends > 0 || lamna_error_pass(err, &c->failure);
    c->deliveries[(c->first + c->count++) % LAMNA_MOST_DELIVERIES] = *delivery;
    c->ends += !delivery->picture.pixels;
    lamna_lock_wake(&c->lock);
    lamna_lock_leave(&c->lock);
    return ok;
}

bool lamna_courier_send(lamna_courier *courier, const lamna_observer *observer, size_t number,
                        const lamna_picture *picture, const lamna_settings *record,
                        lamna_error *err) {
    const size_t bytes = (size_t)picture->width * (size_t)picture->height * 3;
    uint8_t *pixels = lamna_alloc(bytes, 1, err);
    lamna_delivery delivery = {*observer, number, {picture->width, picture->height, pixels}};
    if (!pixels || !lamna_settings_merge(&delivery.record, record, err)) {
        release(&delivery);
        return false;
    }
    memcpy(pixels, picture->pixels, bytes);
    return post(courier, &delivery, err);
}

void lamna_courier_end(lamna_courier *courier, const lamna_observer *observer,
                       const lamna_error *outcome, const lamna_reply *reply) {
    lamna_delivery delivery = {*observer, .outcome = *outcome, .has_reply = reply != NULL};
    if (reply) delivery.reply = *reply;
    delivery.reply.text = NULL;
    delivery.reply.tokens = NULL;
    post(courier, &delivery, NULL);
}
