#include "support/sample.h"

lamna_session *sample_session;
lamna_model *sample;

int open_sample(void **state) {
    (void)state;
    const lamna_session_options options = {sizeof options, "ref"};
    return !(lamna_session_open(&options, &sample_session, NULL) &&
             lamna_model_open(sample_session, "sample", NULL, &sample, NULL));
}

int close_sample(void **state) {
    (void)state;
    lamna_model_close(sample);
    lamna_session_close(sample_session);
    return 0;
}
