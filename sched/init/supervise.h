/*
 * Process 1 while the job runs: reaps, obeys the daemon, ends stragglers and reports. It keeps the
 * timeout itself, so that a daemon that is frozen or starved gives the job no more time.
 *
 * It handles no signal, and the kernel drops unhandled ones that a namespace
 * sends to its own process 1. SIGCHLD is only a hint to look, so a false one is harmless.
 */
#pragma once

#include "sched/init/command.h"
#include "sched/init/memory-watch.h"
#include "sched/init/terminal.h"

struct supervisor {
	int64_t grace_ms, stop_grace_ms;
	int child_fd; /* a signalfd */
	int proc_fd;

	pid_t shell; /* 0 once it has ended */
	bool stopping, shell_was_stopped;
	int64_t timeout_us;  /* when to stop the job; 0: never, or no longer */
	int64_t deadline_us; /* for SIGKILL; 0 until the shell ends or the job is stopped */
	struct memory_watch memory;
	struct terminal terminal;
	struct sandbox_event event;
};

/* Call inside the finished sandbox, before the command starts. */
int supervisor_open(struct supervisor *supervisor, int64_t grace_ms, struct fault *fault);

/* Returns once SANDBOX_DONE is sent, or with a negative errno as soon as the daemon is gone. */
int supervisor_run(struct supervisor *supervisor, const struct outcome *outcome, const struct order *order);
