/* Tries what the kernel must offer. Each returns a verdict, and may fork: call it with one thread. */
#pragma once

#include "base/verdict.h"

int probe_user_namespaces(struct fault *fault);
int probe_fresh_proc(struct fault *fault);
int probe_io_uring(struct fault *fault);
int probe_landlock(struct fault *fault);
int probe_cgroups(struct fault *fault);
int probe_capabilities(struct fault *fault);
int probe_nftables(struct fault *fault);
int probe_sock_diag(struct fault *fault);
int probe_raw_sockets(struct fault *fault);
int probe_threads(struct fault *fault);
int probe_ripgrep(struct fault *fault);

/* Starts the programs that a rehearsal does not. Standard input must not be a socket. */
int probe_programs(struct fault *fault);
