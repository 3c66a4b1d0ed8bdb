#include "cluster/lanes.h"

#include <stdlib.h>
#include <string.h>

#define STREAM "LAMNA_JOBS"
#define SECOND INT64_C(1000000000)

enum { JOB_SECONDS = 24 * 3600, IDLE_LANE_SECONDS = 120, TAKE_MS = 2000 };
enum { MOST_DESCRIPTION = 4096 }; // of a consumer, by NATS's rule

typedef struct {
    char text[sizeof LAMNA_SUBJECT_JOBS + sizeof(lamna_hash_name)];
} subject;

static subject subject_of(const char *lane) {
    subject s;
    snprintf(s.text, sizeof s.text, LAMNA_SUBJECT_JOBS ".%.32s", lane);
    return s;
}

bool lamna_lanes_prepare(const lamna_link *link, lamna_error *err) {
    jsStreamConfig stream;
    jsStreamConfig_Init(&stream);
    stream.Name = STREAM;
    stream.Subjects = (const char *[]){LAMNA_SUBJECT_JOBS ".*"};
    stream.SubjectsLen = 1;
    stream.Retention = js_WorkQueuePolicy;
    stream.Storage = js_FileStorage;
    stream.MaxAge = JOB_SECONDS * SECOND; // for the jobs of a server that is gone for good

    // One that is there stays as its owner made it, with replicas perhaps.
    jsErrCode code = 0;
    jsStreamInfo *info = NULL;
    natsStatus status = js_GetStreamInfo(&info, link->jetstream, STREAM, NULL, &code);
    jsStreamInfo_Destroy(info);
    if (status == NATS_NOT_FOUND)
        status = js_AddStream(NULL, link->jetstream, &stream, NULL, &code);
    if (status == NATS_NO_RESPONDERS || code == JSNotEnabledErr ||
        code == JSNotEnabledForAccountErr)
        return lamna_fail(err, LAMNA_UNAVAILABLE,
                          "NATS has no JetStream for this account; start nats-server with -js");
    return lamna_nats_ok(status, "making the stream " STREAM, err);
}

// A lane's description is plain words, since nats.c puts it into JSON as it is: the version, and
// then the needs.
static bool add_lane(lamna_lanes *lanes, const jsConsumerInfo *info, lamna_error *err) {
    char *words = "";
    if (!info->Config->Description ||
        strtol(info->Config->Description, &words, 10) != LAMNA_CLUSTER_VERSION) {
        lanes->foreign += info->NumPending > 0;
        return true;
    }
    lamna_lane lane = {.needs = json_array(),
                       .waiting = info->NumPending,
                       .out = (uint64_t)info->NumAckPending,
                       .given = info->Delivered.Consumer};
    snprintf(lane.name.text, sizeof lane.name.text, "%s", info->Name);
    bool ok = true;
    for (size_t size; ok && *words++; words += size) {
        size = strcspn(words, " ");
        ok = json_array_append_new(lane.needs, json_stringn(words, size)) == 0 ||
             lamna_fail(err, LAMNA_NO_MEMORY, "listing the lanes: out of memory");
    }
    if (ok && LAMNA_PUSH(lanes->list, err, lane)) return true;
    json_decref(lane.needs);
    return false;
}

bool lamna_lanes_list(const lamna_link *link, lamna_lanes *out, lamna_error *err) {
    jsConsumerInfoList *all = NULL;
    *out = (lamna_lanes){0};
    natsStatus status = lamna_link_is_up(link)
                            ? js_Consumers(&all, link->jetstream, STREAM, NULL, NULL)
                            : NATS_CONNECTION_DISCONNECTED;
    bool ok = status == NATS_NOT_FOUND || lamna_nats_ok(status, "listing the lanes", err);
    for (int i = 0; ok && all && i < all->Count; i++) ok = add_lane(out, all->List[i], err);
    jsConsumerInfoList_Destroy(all);
    return ok;
}

void lamna_lanes_release(lamna_lanes *lanes) {
    for (size_t i = 0; i < lanes->list.count; i++) json_decref(lanes->list.items[i].needs);
    lamna_free(lanes->list.items);
    *lanes = (lamna_lanes){0};
}

lamna_hash_name lamna_lane_name(const char *server, const json_t *needs, double lease) {
    lamna_hash hash = lamna_hash_number((lamna_hash){0}, LAMNA_CLUSTER_VERSION);
    hash = lamna_hash_number(lamna_hash_text(hash, server), (int64_t)(lease * 1000));
    for (size_t i = 0; i < json_array_size(needs); i++)
        hash = lamna_hash_text(hash, json_string_value(json_array_get(needs, i)));
    return lamna_hash_hex(hash);
}

bool lamna_lane_open(const lamna_link *link, const char *name, const json_t *needs, double lease,
                     lamna_error *err) {
    const subject filter = subject_of(name);
    lamna_buffer description = {0};
    lamna_print(&description, "%d", LAMNA_CLUSTER_VERSION);
    for (size_t i = 0; i < json_array_size(needs); i++)
        lamna_print(&description, " %s", json_string_value(json_array_get(needs, i)));
    bool ok = lamna_buffer_check(&description, err) &&
              (description.size <= MOST_DESCRIPTION ||
               lamna_fail(err, LAMNA_INVALID, "the job needs %zu files of weights; use fewer",
                          json_array_size(needs)));

    jsConsumerConfig lane;
    jsConsumerConfig_Init(&lane);
    lane.Durable = name;
    lane.Description = description.data;
    lane.FilterSubject = filter.text;
    lane.AckPolicy = js_AckExplicit;
    lane.AckWait = (int64_t)(lease * SECOND);
    lane.MaxAckPending = -1;
    lane.InactiveThreshold = IDLE_LANE_SECONDS * SECOND + 2 * lane.AckWait;
    ok = ok && lamna_lanes_prepare(link, err) &&
         lamna_nats_ok(js_AddConsumer(NULL, link->jetstream, STREAM, &lane, NULL, NULL),
                       "opening a lane", err);
    lamna_buffer_release(&description);
    return ok;
}

bool lamna_lane_put(const lamna_link *link, const char *name, json_t *job, const char *once,
                    lamna_error *err) {
    jsPubOptions options;
    jsPubOptions_Init(&options);
    options.MsgId = once;
    lamna_buffer whole = {0};
    json_t *bell = json_object();
    bool ok = lamna_letter_write(job, NULL, 0, &whole, err) &&
              lamna_nats_ok(js_Publish(NULL, link->jetstream, subject_of(name).text, whole.data,
                                       (int)whole.size, &options, NULL),
                            "queueing the job", err);
    if (ok) lamna_link_tell(link, LAMNA_SUBJECT_BELL, bell, NULL, 0, NULL);
    json_decref(bell);
    lamna_buffer_release(&whole);
    return ok;
}

// nats.c 3.4's own fetch either waits for a job or waits for ever for NATS, so this asks directly.
natsMsg *lamna_lane_take(const lamna_link *link, natsSubscription **inbox, const char *name) {
    natsInbox *address = NULL;
    if (!*inbox && natsInbox_Create(&address) == NATS_OK)
        lamna_link_listen(link, address, inbox, NULL);
    natsInbox_Destroy(address);

    char next[128];
    snprintf(next, sizeof next, "$JS.API.CONSUMER.MSG.NEXT." STREAM ".%s", name);
    natsMsg *answer = NULL;
    if (*inbox && natsConnection_PublishRequestString(link->connection, next,
                                                      natsSubscription_GetSubject(*inbox),
                                                      "{\"batch\":1,\"no_wait\":true}") == NATS_OK)
        natsSubscription_NextMsg(&answer, *inbox, TAKE_MS);
    if (answer && natsMsg_GetReply(answer)) return answer;
    if (!answer) { // a late one must not pass for the next
        natsSubscription_Destroy(*inbox);
        *inbox = NULL;
    }
    natsMsg_Destroy(answer);
    return NULL;
}

// One that is lost only has the job given out again.
static void answer_for(const lamna_link *link, const natsMsg *job, const char *word) {
    if (lamna_link_is_up(link))
        natsConnection_PublishString(link->connection, natsMsg_GetReply(job), word);
}

void lamna_lane_extend(const lamna_link *link, const natsMsg *job) {
    answer_for(link, job, "+WPI");
}

void lamna_lane_acknowledge(const lamna_link *link, const natsMsg *job) {
    answer_for(link, job, "+ACK");
}

void lamna_lane_put_back(const lamna_link *link, const natsMsg *job, double after_seconds) {
    char word[64];
    snprintf(word, sizeof word, "-NAK {\"delay\":%.0f}", after_seconds * SECOND);
    answer_for(link, job, after_seconds > 0 ? word : "-NAK");
}
