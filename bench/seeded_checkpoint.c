// Writes seeded weights as a single-file checkpoint, without the VAE's encoder, for a peer to time:
//
//     build/seeded_checkpoint seeded:sdxl FILE.safetensors
#include "pipeline/bench_files.h"

#include <lamna/model.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    const lamna_session_options options = {sizeof options, "cpu"};
    lamna_error err = {.message = "name a seeded model and a file"};
    lamna_session *session = NULL;
    lamna_model *model = NULL;
    const bool ok = argc == 3 && lamna_session_open(&options, &session, &err) &&
                    lamna_model_open(session, argv[1], NULL, &model, &err) &&
                    lamna_bench_write_checkpoint(model, 0, argv[2], &err);
    if (!ok) (void)fprintf(stderr, "seeded_checkpoint: %s\n", err.message);
    lamna_model_close(model);
    lamna_session_close(session);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
