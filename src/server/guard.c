// Keeps out other sites' pages, and whoever lacks the key.
#include "server/call.h"

#include "base/text.h"

#include <microhttpd.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <strings.h>

static bool is_listed(const char *list, const char *item) {
    while (list && *(list += strspn(list, ", "))) {
        size_t size = strcspn(list, ", ");
        if (size == strlen(item) && strncasecmp(list, item, size) == 0) return true;
        list += size;
    }
    return false;
}

bool lamna_origin_is_listed(const lamna_call *call) {
    const char *origin = lamna_call_header(call, "Origin");
    return origin && is_listed(call->server->options.origins, origin);
}

// Another site can point a name of its own at this machine, but it cannot own an address.
static bool host_is_ours(const lamna_server_options *options, const char *host) {
    char name[256];
    bool bracketed = *host == '[';
    host += bracketed;
    snprintf(name, sizeof name, "%.*s", (int)strcspn(host, bracketed ? "]" : ":"), host);
    return lamna_is_address(name) || strcasecmp(name, "localhost") == 0 ||
           strcasecmp(name, options->host) == 0 || is_listed(options->hosts, name);
}

// A proxy may pass the name on in a header of its own. Another site's page cannot add that header
// without a preflight, in which it is absent.
const char *lamna_call_host(const lamna_call *call) {
    const char *forwarded = lamna_call_header(call, "X-Forwarded-Host");
    return forwarded && host_is_ours(&call->server->options, forwarded)
               ? forwarded
               : lamna_call_header(call, "Host");
}

static bool comes_from_elsewhere(const lamna_call *call, const char *host) {
    const char *origin = lamna_call_header(call, "Origin");
    if (origin) {
        const char *place = strstr(origin, "://");
        return !(place && strcasecmp(place + 3, host) == 0) && !lamna_origin_is_listed(call);
    }
    // An <img> sends no Origin. A link to the page itself is welcome.
    const char *site = lamna_call_header(call, "Sec-Fetch-Site");
    return site && lamna_ends_with(site, "-site") && strcmp(call->path, "/") != 0;
}

// Through digests, so that the time taken tells nothing of the key or its length.
static bool is_key(const char *given, const char *key) {
    unsigned char a[SHA256_DIGEST_LENGTH], b[SHA256_DIGEST_LENGTH];
    return given && SHA256((const unsigned char *)given, strlen(given), a) &&
           SHA256((const unsigned char *)key, strlen(key), b) && CRYPTO_memcmp(a, b, sizeof a) == 0;
}

static bool has_key(const lamna_call *call, const char *key) {
    const char *header = lamna_call_header(call, "Authorization");
    if (header && strncasecmp(header, "Bearer ", 7) == 0) return is_key(header + 7, key);
    char *password = NULL,
         *user = MHD_basic_auth_get_username_password(call->connection, &password);
    bool ok = is_key(password, key);
    MHD_free(user);
    MHD_free(password);
    return ok;
}

bool lamna_guard(lamna_call *call, lamna_error *err) {
    const lamna_server_options *options = &call->server->options;
    const char *host = lamna_call_header(call, "Host");
    if (!host || !host_is_ours(options, host))
        return lamna_fail(err, LAMNA_DENIED,
                          "the server does not go by this name; start it with --allow-host NAME");
    if (comes_from_elsewhere(call, lamna_call_host(call)))
        return lamna_fail(err, LAMNA_DENIED,
                          "another site's page may not ask this; start the server with "
                          "--allow-origin ORIGIN to let one in");

    // A browser's preflight and a supervisor's probe carry no key.
    if (!options->api_key || strcmp(call->method, "OPTIONS") == 0 ||
        strcmp(call->path, "/health") == 0 || has_key(call, options->api_key))
        return true;
    call->status = MHD_HTTP_UNAUTHORIZED;
    return lamna_fail(err, LAMNA_DENIED,
                      "give the API key as a bearer token, or as the password of any user name");
}
