// The flags that `serve` and `worker` share.
#pragma once

#include "cli/command.h"
#include "cluster/link.h"

// clang-format off
#define LAMNA_NATS_OPTIONS                                                                         \
    {"--nats-creds", "FILE", "a NATS user's .creds; or set NATS_USER and NATS_PASSWORD"},          \
    {"--nats-ca", "FILE", "the authority that signed NATS's certificate; turns TLS on"},           \
    {"--nats-cert", "FILE", "this machine's certificate, where NATS asks for one"},                \
    {"--nats-key", "FILE", "its key"}
// clang-format on

// Without --nats, `urls` is NULL.
bool lamna_read_link_options(const lamna_arguments *arguments, lamna_link_options *out,
                             lamna_error *err);
