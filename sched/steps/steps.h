/* The functions that table.c joins. Each step's start does what its row there says. */
#pragma once

#include "sched/jobs/job.h"

extern const struct step job_steps[STEP_COUNT];

/* lease.c */
enum job_event step_arrive(struct job *job);
enum job_event step_await_lease(struct job *job);
enum job_event step_withdraw(struct job *job);

/* admit.c */
enum job_event step_admit(struct job *job);
enum job_event step_queue(struct job *job);

/* prepare.c */
enum job_event step_prepare(struct job *job);

/* approval.c */
enum job_event step_ask(struct job *job);

/* For the lane. Makes the pending receipt the job's. 1: admission.earlier has this very approval. */
int job_claim_pending(struct job *job, struct fault *fault);

/* undo.c */
enum job_event step_record_undo(struct job *job);
enum job_event step_undo(struct job *job);
enum job_event step_roll_back(struct job *job);
void job_cancel_call(struct job *job);

/* view.c */
enum job_event step_begin_view(struct job *job);
enum job_event step_attach_view(struct job *job);
enum job_event step_end_view(struct job *job);

/* Tells the view of its process 1, without waiting. */
void job_attach_view(struct job *job);

/* It loses the view, which frees its processes. Others who use that keep it. */
void job_give_up_view(struct job *job);

/* build.c */
enum job_event step_enclose(struct job *job);
enum job_event step_build(struct job *job);
enum job_event step_reap(struct job *job);

/* Takes what process 1 has reported, and advances the job by it. */
void job_read_events(struct job *job);

/* Lets go of the sandbox, and of its pipes. */
void job_drop_sandbox(struct job *job);

/* Lets go of a spare that has run nothing, and returns EVENT_NO_SPARE. */
enum job_event job_drop_spare(struct job *job);

/* record.c */
enum job_event step_record(struct job *job);

/* run.c */
enum job_event step_run(struct job *job);
enum job_event step_stop(struct job *job);
enum job_event step_grace(struct job *job);
enum job_event step_kill(struct job *job);
enum job_event step_abort_view(struct job *job);
enum job_event step_abandon(struct job *job);

/* A command that has just ended by itself keeps its result. */
void job_look_and_cut_network(struct job *job);
void job_cut_network(struct job *job);

/* finish.c */
enum job_event step_end_proxy(struct job *job);
enum job_event step_finish(struct job *job);
enum job_event step_end(struct job *job);
