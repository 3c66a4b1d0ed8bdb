// An order is settings made ready for one model: defaults filled in, the size made to fit, and the
// seeds chosen. It gives a request for each batch, and for each picture the settings that make that
// picture again.
#pragma once

#include "studio/edits.h"

// Starts as {0}.
typedef struct {
    lamna_settings settings; // with notices about what had to change
    lamna_request request;   // of the first batch
    LAMNA_LIST(lamna_lora) loras;
    lamna_edits edits;
    size_t batch_count;
    uint64_t *seeds; // one a batch
    int only;        // the one picture of the batch that is wanted; -1 for all
} lamna_order;

// What can be checked before a model is opened.
bool lamna_order_check(const lamna_settings *settings, lamna_error *err);

// Draws the seeds that are left to chance, so that the settings make the same pictures every time.
bool lamna_order_fix_seeds(lamna_settings *settings, lamna_error *err);

// Release the order whether or not this succeeds.
bool lamna_order_make(const lamna_settings *settings, const lamna_session *session,
                      const lamna_model *model, lamna_order *out, lamna_error *err);
void lamna_order_release(lamna_order *order);

lamna_request lamna_order_request(const lamna_order *order, size_t batch);

bool lamna_order_record(const lamna_order *order, const lamna_result *result, size_t picture,
                        lamna_settings *out, lamna_error *err);
