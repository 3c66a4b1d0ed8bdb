#include "cluster/link.h"

#include "base/file.h"
#include "base/system.h"

#include <stdarg.h>
#include <string.h>

enum { MOST_URLS = 16, HEAD_SLACK = 64 }; // the slack holds the version and the line's end
enum { CONNECT_MS = 10000, RECONNECT_MS = 250, PING_MS = 5000, API_MS = 3000 };

void lamna_link_say(const lamna_link *link, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (link->options.say) link->options.say(link->options.context, text);
}

bool lamna_nats_ok(natsStatus status, const char *doing, lamna_error *err) {
    if (status == NATS_OK) return true;
    natsStatus last = NATS_OK;
    const char *detail = nats_GetLastError(&last), *place;
    if (!detail || last != status) detail = natsStatus_GetText(status);
    if (*detail == '(' && (place = strstr(detail, "): "))) detail = place + 3; // in its source

    switch (status) {
    case NATS_CONNECTION_AUTH_FAILED:
    case NATS_NOT_PERMITTED:
        return lamna_fail(err, LAMNA_DENIED,
                          "%s: %s; check NATS_USER and NATS_PASSWORD, NATS_TOKEN or --nats-creds",
                          doing, detail);
    case NATS_PROTOCOL_ERROR: // as when it hangs up on a client without a certificate
    case NATS_SSL_ERROR:
    case NATS_SECURE_CONNECTION_WANTED:
        return lamna_fail(err, LAMNA_DENIED,
                          "%s: %s; check the server's certificate, --nats-ca and --nats-cert",
                          doing, detail);
    case NATS_MAX_PAYLOAD:
        return lamna_fail(err, LAMNA_INVALID,
                          "%s: the message is over NATS's max_payload; raise that, or send less",
                          doing);
    case NATS_NO_MEMORY: return lamna_fail(err, LAMNA_NO_MEMORY, "%s: out of memory", doing);
    default: return lamna_fail(err, LAMNA_UNAVAILABLE, "%s: %s", doing, detail);
    }
}

static void on_lost(natsConnection *connection, void *link) {
    if (!natsConnection_IsClosed(connection))
        lamna_link_say(link, "The connection to NATS is lost; trying again.");
}

static void on_found(natsConnection *connection, void *link) {
    (void)connection;
    lamna_link_say(link, "The connection to NATS is back.");
}

static void on_fault(natsConnection *connection, natsSubscription *subscription, natsStatus status,
                     void *link) {
    (void)connection, (void)subscription;
    lamna_link_say(link, "NATS reports: %s.", natsStatus_GetText(status));
}

static bool set_servers(natsOptions *nats, const char *urls, lamna_error *err) {
    char *copy = lamna_strdup(urls, err), *rest = copy;
    const char *each[MOST_URLS], *url;
    int count = 0;
    while (rest && count < MOST_URLS && (url = strsep(&rest, ", ")))
        if (*url) each[count++] = url;
    // With none, nats.c would take a default of its own.
    bool ok = copy &&
              ((count > 0 && !rest) ||
               lamna_fail(err, LAMNA_INVALID, "--nats takes 1 to %d URLs, such as nats://HOST:4222",
                          MOST_URLS)) &&
              lamna_nats_ok(natsOptions_SetServers(nats, each, count), "--nats", err);
    lamna_free(copy);
    return ok;
}

static bool set_secrets(natsOptions *nats, const lamna_link_options *o, lamna_error *err) {
    const char *const files[] = {o->credentials, o->authority, o->certificate, o->key};
    for (size_t i = 0; i < LAMNA_COUNT(files); i++)
        if (files[i] && !lamna_file_exists(files[i]))
            return lamna_fail(err, LAMNA_NOT_FOUND, "%s: no such file", files[i]);
    if (o->key && !o->certificate)
        return lamna_fail(err, LAMNA_INVALID, "--nats-key needs --nats-cert");

    natsStatus s = NATS_OK;
    if (o->user) s = natsOptions_SetUserInfo(nats, o->user, o->password);
    if (!s && o->token) s = natsOptions_SetToken(nats, o->token);
    if (!s && o->credentials)
        s = natsOptions_SetUserCredentialsFromFiles(nats, o->credentials, NULL);
    // Whoever asks for TLS must not be given a plain connection.
    if (!s && (o->authority || o->certificate || strcasestr(o->urls, "tls://")))
        s = natsOptions_SetSecure(nats, true);
    if (!s && o->authority) s = natsOptions_LoadCATrustedCertificates(nats, o->authority);
    if (!s && o->certificate)
        s = natsOptions_LoadCertificatesChain(nats, o->certificate,
                                              o->key ? o->key : o->certificate);
    return lamna_nats_ok(s, "reading the credentials for NATS", err);
}

static bool set_habits(natsOptions *nats, lamna_link *link, const char *name, lamna_error *err) {
    natsStatus s = natsOptions_SetName(nats, name);
    if (!s) s = natsOptions_SetTimeout(nats, CONNECT_MS);
    if (!s) s = natsOptions_SetMaxReconnect(nats, -1);
    if (!s) s = natsOptions_SetReconnectWait(nats, RECONNECT_MS);
    if (!s) s = natsOptions_SetReconnectJitter(nats, RECONNECT_MS / 2, RECONNECT_MS / 2);
    if (!s) s = natsOptions_SetPingInterval(nats, PING_MS);
    if (!s) s = natsOptions_SetFailRequestsOnDisconnect(nats, true);
    if (!s) s = natsOptions_SetSendAsap(nats, true); // or each answer waits a millisecond
    if (!s) s = natsOptions_SetDisconnectedCB(nats, on_lost, link);
    if (!s) s = natsOptions_SetReconnectedCB(nats, on_found, link);
    if (!s) s = natsOptions_SetErrorHandler(nats, on_fault, link);
    return lamna_nats_ok(s, "setting up NATS", err);
}

bool lamna_link_open(lamna_link *link, const lamna_link_options *options, const char *name,
                     lamna_error *err) {
    const char *const doing = "connecting to NATS";
    *link = (lamna_link){*options};
    natsOptions *nats = NULL;
    jsOptions jetstream;
    jsOptions_Init(&jetstream);
    jetstream.Wait = API_MS;
    bool ok =
        lamna_nats_ok(natsOptions_Create(&nats), doing, err) &&
        set_servers(nats, options->urls, err) && set_secrets(nats, options, err) &&
        set_habits(nats, link, name, err) &&
        lamna_nats_ok(natsConnection_Connect(&link->connection, nats), doing, err) &&
        lamna_nats_ok(natsConnection_JetStream(&link->jetstream, link->connection, &jetstream),
                      doing, err);
    natsOptions_Destroy(nats);
    return ok;
}

void lamna_link_close(lamna_link *link) {
    if (!link->options.urls) return;
    if (lamna_link_is_up(link)) natsConnection_FlushTimeout(link->connection, API_MS);
    jsCtx_Destroy(link->jetstream);
    natsConnection_Destroy(link->connection);
    nats_CloseAndWait(API_MS); // its threads may still be calling back
    *link = (lamna_link){0};
}

bool lamna_link_is_up(const lamna_link *link) {
    return natsConnection_Status(link->connection) == NATS_CONN_STATUS_CONNECTED;
}

bool lamna_link_check(const lamna_link *link, lamna_error *err) {
    const char *reason = "";
    if (!natsConnection_IsClosed(link->connection)) return true;
    natsConnection_GetLastError(link->connection, &reason);
    return lamna_fail(err, LAMNA_DENIED, "NATS has closed the connection (%s)", reason);
}

bool lamna_letter_read(natsMsg *raw, lamna_letter *out, lamna_error *err) {
    const size_t size = (size_t)natsMsg_GetDataLength(raw);
    const char *bytes = natsMsg_GetData(raw), *end = size ? memchr(bytes, '\n', size) : NULL;
    *out = (lamna_letter){.raw = raw};
    if (end) out->head = json_loadb(bytes, (size_t)(end - bytes), 0, NULL);
    const size_t version = lamna_key_count(out->head, "version");
    if (!end || !version) return lamna_fail(err, LAMNA_DAMAGED, "a message is not Lamna's");
    out->data = end + 1;
    out->size = size - (size_t)(end + 1 - bytes);
    return version == LAMNA_CLUSTER_VERSION ||
           lamna_fail(err, LAMNA_UNSUPPORTED,
                      "a message has version %zu, and this Lamna speaks %d; run one release on "
                      "every machine",
                      version, LAMNA_CLUSTER_VERSION);
}

void lamna_letter_release(lamna_letter *message) {
    json_decref(message->head);
    natsMsg_Destroy(message->raw);
    *message = (lamna_letter){0};
}

bool lamna_letter_write(json_t *head, const void *data, size_t size, lamna_buffer *out,
                        lamna_error *err) {
    if (json_object_set_new(head, "version", json_integer(LAMNA_CLUSTER_VERSION)) != 0 ||
        json_dump_callback(head, lamna_append_piece, out, JSON_COMPACT) != 0)
        out->failed = true;
    lamna_append(out, "\n", 1);
    if (size > 0) lamna_append(out, data, size);
    return lamna_buffer_check(out, err);
}

size_t lamna_link_room(const lamna_link *link, const json_t *head) {
    const size_t most = (size_t)natsConnection_GetMaxPayload(link->connection);
    const size_t taken = json_dumpb(head, NULL, 0, JSON_COMPACT) + HEAD_SLACK;
    return most > taken ? most - taken : 0;
}

// nats.c would keep what is sent while the link is down, and deliver it when it is stale.
static bool check_up(const lamna_link *link, lamna_error *err) {
    return lamna_link_is_up(link) || lamna_fail(err, LAMNA_UNAVAILABLE, "NATS is out of reach");
}

bool lamna_link_tell(const lamna_link *link, const char *subject, json_t *head, const void *data,
                     size_t size, lamna_error *err) {
    lamna_buffer whole = {0};
    bool ok = check_up(link, err) && lamna_letter_write(head, data, size, &whole, err) &&
              lamna_nats_ok(
                  natsConnection_Publish(link->connection, subject, whole.data, (int)whole.size),
                  "sending", err);
    lamna_buffer_release(&whole);
    return ok;
}

bool lamna_link_ask(const lamna_link *link, const char *subject, json_t *head, const void *data,
                    size_t size, double seconds, lamna_letter *answer, lamna_error *err) {
    lamna_buffer whole = {0};
    natsMsg *raw = NULL;
    *answer = (lamna_letter){0};
    bool ok = check_up(link, err) && lamna_letter_write(head, data, size, &whole, err) &&
              lamna_nats_ok(natsConnection_Request(&raw, link->connection, subject, whole.data,
                                                   (int)whole.size, (int64_t)(seconds * 1000)),
                            "asking the server", err) &&
              lamna_letter_read(raw, answer, err);
    lamna_buffer_release(&whole);
    return ok;
}

bool lamna_link_listen(const lamna_link *link, const char *subject, natsSubscription **out,
                       lamna_error *err) {
    return lamna_nats_ok(natsConnection_SubscribeSync(out, link->connection, subject),
                         "subscribing", err);
}

natsMsg *lamna_link_next(natsSubscription *subscription, double seconds) {
    natsMsg *raw = NULL;
    natsStatus status = natsSubscription_NextMsg(&raw, subscription, (int64_t)(seconds * 1000));
    if (status != NATS_OK && status != NATS_TIMEOUT) lamna_sleep(seconds); // the link has closed
    return raw;
}
