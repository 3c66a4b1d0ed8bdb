// The studio over HTTP: the page, Lamna's own API, and those of AUTOMATIC1111 and OpenAI.
#pragma once

#include "base/socket.h"
#include "cluster/office.h"
#include "server/desk.h"
#include "studio/downloads.h"
#include "studio/gallery.h"
#include "studio/output.h"
#include "studio/worker.h"

// Its texts must outlive the server. Lists are separated by commas, and may be NULL.
typedef struct {
    const char *host;
    int port;
    const char *api_key;         // or NULL
    bool is_open_to_all;         // a host that other machines reach may go without a key
    const char *hosts, *origins; // allowed beside the server's own
    const char *models;          // a folder, which need not exist
    const char *output;
    const char *model, *chat_model; // the defaults; NULL is the first in the folder
    int queue_limit, kept_models, most_side;
    int deadline;            // seconds; 0 is none
    int patience;            // seconds after which a silent device is hung; 0 suits the device
    const char *warm;        // sizes, such as "512x512"
    lamna_link_options nats; // with URLs, pictures are left to a cluster's workers
    int lease;               // seconds; see lamna_office
    lamna_session_options session; // its device may be a list; see lamna_crew
} lamna_server_options;

// Starts as {0}.
typedef struct {
    lamna_server_options options;
    char *models, *output; // absolute
    lamna_listener listener;
    lamna_log log;
    lamna_gallery gallery;
    lamna_downloads downloads;
    lamna_queue queue;
    bool has_queue;
    lamna_crew crew;
    lamna_desk desk;
    lamna_office office; // has a queue only where there is NATS
    struct MHD_Daemon *daemon;
    atomic_size_t body_bytes; // of large requests that are open

    // The queue's lock guards these.
    size_t open_calls;
    lamna_settings web_ui_options; // what AUTOMATIC1111's clients have chosen
} lamna_server;

// Takes the port, the output folder and the devices. Close the server whether or not this succeeds.
bool lamna_server_open(lamna_server *server, const lamna_server_options *options, lamna_error *err);
// `callbacks` watch the default model as it opens.
bool lamna_server_start(lamna_server *server, const lamna_callbacks *callbacks, lamna_error *err);
// Closes the models of that name, or all for NULL, wherever they are. Returns how many there were.
size_t lamna_server_unload(lamna_server *server, const char *name);
// Call it every so often. Returns false once the server cannot go on; stopping it says why.
bool lamna_server_watch(lamna_server *server);
// Takes no more jobs, finishes those that it has, and lets their clients hear of it. Where a device
// is lost or hung it fails, and the server cannot be closed: end the program.
bool lamna_server_stop(lamna_server *server, lamna_error *err);
void lamna_server_close(lamna_server *server);
