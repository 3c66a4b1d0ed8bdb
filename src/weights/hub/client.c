#include "weights/hub/client.h"

#include "base/system.h"
#include "base/text.h"
#include "weights/hub/cache.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>

enum {
    MOST_REDIRECTS = 8,
    MOST_TRIES = 5,      // in a row without progress
    CONNECT_SECONDS = 8, // so that a machine without a network soon goes on without the hub
    STALL_SECONDS = 30,  // without a byte; HF_HUB_DOWNLOAD_TIMEOUT overrides it
    LONGEST_WAIT = 60,   // seconds, whatever Retry-After asks for
};

void lamna_hub_notice(const lamna_hub_client *client, const char *format, ...) {
    if (!client->options.notice) return;
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    client->options.notice(client->options.context, text);
}

static bool goes_on(const lamna_hub_client *client, lamna_error *err) {
    return !client->options.cancelled || !client->options.cancelled(client->options.context) ||
           lamna_fail(err, LAMNA_CANCELLED, "the download was stopped; the next one resumes it");
}

bool lamna_hub_pause(const lamna_hub_client *client, double seconds, lamna_error *err) {
    for (double end = lamna_seconds() + seconds; lamna_seconds() < end; lamna_sleep(0.05))
        if (!goes_on(client, err)) return false;
    return true;
}

void lamna_url_append(lamna_buffer *url, const char *text, const char *kept) {
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        bool plain = (*c < 0x80 && isalnum(*c)) || strchr("-._", *c) || strchr(kept, *c);
        lamna_print(url, plain ? "%c" : "%%%02X", *c);
    }
}

bool lamna_hub_client_open(lamna_hub_client *client, lamna_error *err) {
    const char *endpoint = lamna_environment("HF_ENDPOINT");
    if (!endpoint) endpoint = "https://huggingface.co";
    if (!lamna_after(endpoint, "https://") && !lamna_after(endpoint, "http://"))
        return lamna_fail(err, LAMNA_INVALID, "HF_ENDPOINT must start with https:// or http://");
    int length = (int)strlen(endpoint);
    while (endpoint[length - 1] == '/') length--;
    client->endpoint = lamna_format(err, "%.*s", length, endpoint);
    if (!client->endpoint || !lamna_hub_token(&client->token, err)) return false;
    client->curl = curl_easy_init();
    return client->curl || lamna_fail(err, LAMNA_UNAVAILABLE, "libcurl did not start");
}

void lamna_hub_client_close(lamna_hub_client *client) {
    if (client->curl) curl_easy_cleanup(client->curl);
    lamna_free(client->endpoint);
    lamna_free(client->token);
}

// One request, over all its redirects and tries.
typedef struct {
    lamna_hub_client *client;
    lamna_hub_request request;
    uint64_t at;  // where the next byte of the body belongs
    bool started; // whether this answer's body has
    long status;
    lamna_error fault; // from a callback
} exchange;

static const char *header(const exchange *x, const char *name) {
    struct curl_header *found;
    return curl_easy_header(x->client->curl, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK
               ? found->value
               : NULL;
}

static size_t on_body(char *data, size_t unit, size_t count, void *context) {
    exchange *x = context;
    size_t size = unit * count;
    curl_easy_getinfo(x->client->curl, CURLINFO_RESPONSE_CODE, &x->status);
    if (x->status != 200 && x->status != 206) return size;
    if (!x->started) {
        const char *range = x->status == 206 ? header(x, "Content-Range") : NULL;
        const char *first = range ? lamna_after(range, "bytes ") : NULL;
        x->at = first ? strtoull(first, NULL, 10) : 0;
        x->started = true;
    }
    if (!x->request.receive(x->request.context, x->at, data, size, &x->fault)) return 0;
    x->at += size;
    return size;
}

static int on_tick(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d) {
    (void)a, (void)b, (void)c, (void)d;
    exchange *x = context;
    return !goes_on(x->client, &x->fault);
}

// libcurl itself reads none of the variables that name a company's certificates.
static const char *certificates(void) {
    static const char *const names[] = {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"};
    for (size_t i = 0; i < LAMNA_COUNT(names); i++)
        if (lamna_environment(names[i])) return lamna_environment(names[i]);
    return NULL;
}

// Whether the URL has the endpoint's scheme, host and port. Whatever is spelled otherwise is not.
static bool is_hub(const lamna_hub_client *client, const char *url) {
    const char *host = strchr(client->endpoint, ':') + strlen("://");
    size_t length = (size_t)(host - client->endpoint) + strcspn(host, "/");
    return strncmp(url, client->endpoint, length) == 0 && url[length] == '/';
}

static CURLcode perform(exchange *x, const char *url) {
    CURL *curl = x->client->curl;
    const char *timeout = lamna_environment("HF_HUB_DOWNLOAD_TIMEOUT");
    long stall = timeout ? strtol(timeout, NULL, 10) : 0;
    bool secure = lamna_after(x->client->endpoint, "https:");
    char range[32];
    (void)snprintf(range, sizeof range, "%" PRIu64 "-", x->at);

    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, secure ? "https" : "http,https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "lamna/" LAMNA_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOBODY, x->request.receive ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_RANGE, x->at ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 19);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall > 0 ? stall : (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, x);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, x);
    if (certificates()) curl_easy_setopt(curl, CURLOPT_CAINFO, certificates());
    if (x->client->token && is_hub(x->client, url)) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, x->client->token);
    }

    x->started = false;
    CURLcode result = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &x->status);
    x->client->reached |= x->status != 0;
    return result;
}

// The hub describes a large file in the answer that redirects to it, so asking for headers ends
// there.
static CURLcode follow(exchange *x, const char *first) {
    char *url = lamna_strdup(first, &x->fault);
    CURLcode result = CURLE_OUT_OF_MEMORY;
    for (int hops = 0; url; hops++) {
        const char *next = NULL;
        result = hops > MOST_REDIRECTS ? CURLE_TOO_MANY_REDIRECTS : perform(x, url);
        lamna_free(url);
        if (result == CURLE_OK) curl_easy_getinfo(x->client->curl, CURLINFO_REDIRECT_URL, &next);
        if (next && !x->request.receive && header(x, "X-Linked-Etag") &&
            header(x, "X-Linked-Size")) {
            x->status = 200;
            break;
        }
        url = next ? lamna_strdup(next, &x->fault) : NULL;
    }
    return result;
}

static void read_reply(const exchange *x, lamna_hub_reply *reply) {
    const char *etag = header(x, "X-Linked-Etag"), *size = header(x, "X-Linked-Size");
    if (!etag) etag = header(x, "ETag");
    if (!etag) etag = "";
    if (!size) size = header(x, "Content-Length");
    if (lamna_after(etag, "W/")) etag += strlen("W/");
    etag += *etag == '"';
    (void)snprintf(reply->etag, sizeof reply->etag, "%.*s", (int)strcspn(etag, "\""), etag);
    reply->size = size ? strtoll(size, NULL, 10) : -1;
}

static bool refuse(const exchange *x, lamna_error *err) {
    static const struct {
        const char *reason; // the hub's X-Error-Code
        lamna_code code;
        const char *text;
    } reasons[] = {
        {"GatedRepo", LAMNA_DENIED,
         "the model is gated; accept its terms on its page on the hub, and set HF_TOKEN to a token "
         "of that account"},
        {"RevisionNotFound", LAMNA_NOT_FOUND,
         "the model has no such revision; check what follows the @"},
        {"EntryNotFound", LAMNA_NOT_FOUND,
         "the hub lists this file but does not have it; try again later"},
        {"RepoNotFound", LAMNA_NOT_FOUND,
         "the hub has no such model; check the id, and set HF_TOKEN if the model is private"},
    };
    const char *reason = header(x, "X-Error-Code");
    // To hide which private models exist, the hub answers a stranger with 401 for an unknown id.
    if (!reason && (x->status == 404 || (x->status == 401 && !x->client->token)))
        reason = "RepoNotFound";
    for (size_t i = 0; reason && i < LAMNA_COUNT(reasons); i++)
        if (strcmp(reason, reasons[i].reason) == 0)
            return lamna_fail(err, reasons[i].code, "%s", reasons[i].text);
    if (x->status == 401)
        return lamna_fail(err, LAMNA_DENIED,
                          "the hub refused the token; set HF_TOKEN to a valid one");
    if (x->status == 403 || x->status == 451)
        return lamna_fail(err, LAMNA_DENIED,
                          "%s refused access (HTTP %ld); set HF_TOKEN to a token that may read the "
                          "model, or HF_ENDPOINT to another hub",
                          x->client->endpoint, x->status);
    return lamna_fail(err, LAMNA_UNAVAILABLE, "%s answered with HTTP %ld; try again later",
                      x->client->endpoint, x->status);
}

// A hub that has never answered is not waited for: most often there is no network.
static bool may_pass(const exchange *x, CURLcode result) {
    if (result == CURLE_OK) return x->status == 408 || x->status == 429 || x->status >= 500;
    if (result == CURLE_TOO_MANY_REDIRECTS || result == CURLE_UNSUPPORTED_PROTOCOL) return false;
    return x->client->reached || result == CURLE_GOT_NOTHING || result == CURLE_RECV_ERROR;
}

static bool wait_to_retry(const exchange *x, CURLcode result, int failures, lamna_error *err) {
    curl_off_t asked = 0;
    curl_easy_getinfo(x->client->curl, CURLINFO_RETRY_AFTER, &asked);
    double seconds = asked > 0 ? (double)LAMNA_MIN(asked, LONGEST_WAIT) : 0.125 * (1 << failures);
    lamna_hub_notice(x->client, "%s; trying again in %.1f s",
                     result == CURLE_OK ? "the hub is busy" : "the connection was lost", seconds);
    return lamna_hub_pause(x->client, seconds, err);
}

static bool exchange_with_retries(exchange *x, const char *url, lamna_error *err) {
    uint64_t furthest = x->at;
    for (int failures = 1;; failures++) {
        CURLcode result = follow(x, url);
        if (!lamna_error_pass(err, &x->fault)) return false;
        if (result == CURLE_OK && (x->status == 200 || x->status == 206)) return true;
        if (x->at > furthest) failures = 1;
        furthest = LAMNA_MAX(furthest, x->at);

        if (failures < MOST_TRIES && may_pass(x, result)) {
            if (!wait_to_retry(x, result, failures, err)) return false;
        } else if (result == CURLE_OK) {
            return refuse(x, err);
        } else {
            return lamna_fail(
                err, LAMNA_UNAVAILABLE, "cannot reach %s (%s); %s", x->client->endpoint,
                curl_easy_strerror(result),
                result == CURLE_PEER_FAILED_VERIFICATION
                    ? "behind a proxy with its own certificate, name that in SSL_CERT_FILE"
                    : "check the network, or set HF_ENDPOINT to a mirror");
        }
    }
}

bool lamna_hub_send(lamna_hub_client *client, lamna_hub_request request, lamna_hub_reply *reply,
                    lamna_error *err) {
    exchange x = {client, request, .at = request.from};
    char *url = lamna_format(err, "%s/%s", client->endpoint, request.path);
    bool ok = url && exchange_with_retries(&x, url, err);
    lamna_free(url);
    if (ok && reply) read_reply(&x, reply);
    return ok;
}
