// One sequence of tokens running through a language model: its cache, and the plans that fill it.
//
//     lamna_decoder_open(engine, &config, lamna_tensors_source(set), &options, &decoder, err);
//     lamna_decoder_run(decoder, prompt, length, logits, err);
//     for (;;) token = sample(logits), lamna_decoder_run(decoder, &token, 1, logits, err);
//     lamna_decoder_close(decoder);
//
// Decoders of one model share its weights and plans. The calls take the engine's lock themselves.
#pragma once

#include "models/llama.h"
#include "runtime/engine.h"

typedef struct lamna_decoder lamna_decoder;

typedef struct {
    lamna_dtype dtype; // of the activations
    lamna_quant quant;
    // As in lamna_llama_memory. A model whose own window is shorter than both together gets that
    // window and no sinks.
    int sinks, window;
    bool fp8; // for runs of more than one token
} lamna_decoder_options;

// Loads the weights and makes the cache. What `weights` reads must outlive the decoder.
bool lamna_decoder_open(lamna_engine *engine, const lamna_llama_config *config,
                        lamna_weight_source weights, const lamna_decoder_options *options,
                        lamna_decoder **out, lamna_error *err);
void lamna_decoder_close(lamna_decoder *decoder); // accepts NULL

// Appends any number of tokens: one by the decode plan, more by prefill plans of a few sizes, each
// prepared when first needed. `logits` takes [vocabulary] for what follows the last, or is NULL.
// After a failure the position says how many went in.
bool lamna_decoder_run(lamna_decoder *decoder, const int32_t *tokens, size_t count, float *logits,
                       lamna_error *err);
// The same, with logits [count, vocabulary].
bool lamna_decoder_score(lamna_decoder *decoder, const int32_t *tokens, size_t count, float *logits,
                         lamna_error *err);

// Forgets the tokens from `position` on. Returns false, and changes nothing, if the ring has
// overwritten some that the next token would see; 0 always succeeds.
bool lamna_decoder_rewind(lamna_decoder *decoder, size_t position);

// The plan that takes `count` tokens, placed: for its costs and its profile. The decoder owns it.
lamna_routine *lamna_decoder_routine(lamna_decoder *decoder, size_t count, lamna_error *err);
