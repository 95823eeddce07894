/* Windtunnel's runtime, for outside simulators. Generated from crates/capi/src; do not edit. */

#ifndef WINDTUNNEL_H
#define WINDTUNNEL_H

#include <stddef.h>
#include <stdint.h>

// The first four are the exit statuses of the command line.
typedef enum WtStatus {
  WT_OK = 0,
  // A write failed, or a compute program did.
  WT_OUTSIDE = 1,
  // A file, an argument or a call is wrong.
  WT_INPUT = 2,
  // The program deadlocks, or its messages do not match.
  WT_STUCK = 3,
  // A fault in Windtunnel. The runtime can only be closed.
  WT_INTERNAL = 4,
} WtStatus;

typedef enum WtTask {
  // A kernel, copy or delay. A rank gets its next kernel only when this one is complete.
  WT_LOCAL = 0,
  // Complete when its last byte has arrived.
  WT_MESSAGE = 1,
  // All members have arrived, and all end together.
  WT_COLLECTIVE = 2,
} WtTask;

typedef enum WtLevel {
  // Every collective comes as the messages of its algorithm.
  WT_MESSAGES = 0,
  // Collectives come whole. Sends, permutes and users' own algorithms still come as messages.
  WT_COLLECTIVES = 1,
} WtLevel;

// A workload that is being run. One thread at a time may use it.
typedef struct WtRuntime WtRuntime;

// The way from one rank to another through the machine's fabrics.
typedef struct WtRoute {
  uint32_t source;
  uint32_t destination;
  // Where the placement put the two ranks.
  uint32_t source_device;
  uint32_t destination_device;
  // Of the whole way.
  double latency_s;
  // For `wt_link_bandwidth`. Links that can never fill are left out.
  const uint32_t *links;
  // The share of a message that crosses each. If all are 1, the links are in the order of travel.
  const double *shares;
  size_t link_count;
} WtRoute;

// Something that is ready to start. Fields of other tasks are 0, empty or NULL.
typedef struct WtAction {
  // Counted from 1, and never used again.
  uint64_t id;
  enum WtTask task;
  // "compute", "copy", "delay", "message", or a collective such as "all-reduce".
  const char *kind;
  // Local: its name in the workload. Collective: the algorithm of the machine's library.
  const char *name;
  // Local: by the compute model. Collective: on the idle machine. The client may take another time.
  double time_s;
  // Local: memory traffic. Message: its data. Collective: the whole buffer, as in nccl-tests.
  double bytes;
  // Local: whose it is.
  uint32_t rank;
  // Local: its arithmetic.
  double flops;
  // Message: for `wt_route`, which has its two ranks.
  size_t route;
  // Message: what its links carry, with the protocol's headers and inefficiency.
  double wire_bytes;
  // Message: the library's time before it leaves.
  double delay_s;
  // Message: an earlier one of the same connection, which must arrive first; or 0.
  uint64_t follows;
  // Collective: the ranks, in the group's order. The first is the root.
  const uint32_t *members;
  size_t member_count;
  // Collective: for an uneven all-to-all, how much each member receives relative to the others.
  const uint32_t *loads;
} WtAction;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The message of this thread's latest failed call. It lasts until its next.
const char *wt_last_error(void);

// Loads a workload. `arguments` are those of `windtunnel run`, such as {"step.hlo", "--machine", "dgx-h100"};
// they choose the compute model and the algorithms too. `level` is a `WtLevel`.
//
// The client drives the `rank_count` ranks at `ranks`, or all if that is NULL. Others take no time.
enum WtStatus wt_open(const char *const *arguments,
                      size_t argument_count,
                      uint32_t level,
                      const uint32_t *ranks,
                      size_t rank_count,
                      struct WtRuntime **runtime);

// Frees a runtime and all that it has handed out. NULL is allowed.
void wt_close(struct WtRuntime *runtime);

// The workload's ranks.
uint32_t wt_devices(const struct WtRuntime *runtime);

// The routes that messages will take, counted from 0; NULL past the last.
const struct WtRoute *wt_route(const struct WtRuntime *runtime, size_t route);

// Bytes a second of the one-way links on those routes, counted from 0; 0 past the last.
double wt_link_bandwidth(const struct WtRuntime *runtime, size_t link);

// Points `action` at the next ready action, until the next call; or at NULL until another is completed.
// Report all that end at one moment before asking, so that ties are broken by the program's order.
enum WtStatus wt_next(struct WtRuntime *runtime, const struct WtAction **action);

// Reports that an action ended at `time_s` on the client's clock, which starts at 0 and never goes back.
enum WtStatus wt_complete(struct WtRuntime *runtime, uint64_t id, double time_s);

// Call it when nothing is left to do. It fails with WT_STUCK, and says who waits for whom, if the
// program could not finish. Otherwise `json`, unless NULL, is pointed at the result of `windtunnel run --json`.
enum WtStatus wt_finish(struct WtRuntime *runtime, const char **json);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* WINDTUNNEL_H */
