#include "cli/nats.h"

#include "base/system.h"

static const char *flag_or(const lamna_arguments *arguments, const char *flag,
                           const char *variable) {
    const char *value = lamna_argument(arguments, flag);
    return value ? value : lamna_environment(variable);
}

// The variables are those of NATS's own command line. A secret has no flag, since every user of a
// machine can read a program's flags.
bool lamna_read_link_options(const lamna_arguments *arguments, lamna_link_options *out,
                             lamna_error *err) {
    static const char *const flags[] = {"--nats-creds", "--nats-ca", "--nats-cert", "--nats-key"};
    *out = (lamna_link_options){
        .urls = lamna_argument(arguments, "--nats"),
        .user = lamna_environment("NATS_USER"),
        .password = lamna_environment("NATS_PASSWORD"),
        .token = lamna_environment("NATS_TOKEN"),
        .credentials = flag_or(arguments, flags[0], "NATS_CREDS"),
        .authority = flag_or(arguments, flags[1], "NATS_CA"),
        .certificate = flag_or(arguments, flags[2], "NATS_CERT"),
        .key = flag_or(arguments, flags[3], "NATS_KEY"),
    };
    for (size_t i = 0; !out->urls && i < LAMNA_COUNT(flags); i++)
        if (lamna_argument(arguments, flags[i]))
            return lamna_fail(err, LAMNA_INVALID, "%s needs --nats URL", flags[i]);
    return true;
}
