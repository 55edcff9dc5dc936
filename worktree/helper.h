/*
 * Calls into the git helper, workfs-git: the only program that links libgit2. It is started on first use,
 * forks a process for each call, and dies with its caller. Needs no libgit2.
 *
 * Thread-safe. A call blocks, so it belongs on a worker.
 *
 * A request is {"op": NAME, "volume": PATH, ...}, with paths, sources and revisions as jsonx_bytes.
 * With "memory_bytes" or "cpu_ms", a call that passes one is ended, and fails with -ENOMEM or -ETIME.
 * "name" is the base's, and so the worktree's. Every operation can be repeated after a crash.
 *
 *   repo.add     name, source, branch?, depth?, filter?, sparse?, ACCESS -> FETCHED
 *   repo.fetch   name, ACCESS         -> FETCHED, with "warning" if the base's HEAD could not follow
 *   repo.set     name, source         -> REPO    source is a URL or an absolute path
 *   repo.list                         -> [REPO or {"name", "path", "error"}...]
 *   repo.remove  name, force          -> {"name", "removed": true}
 *
 *   worktree.stage    context, name, from?, branch?, sparse?, carry?  -> {"orders": [ORDER]}
 *                     builds all but its files out of sight, and lists it as "adding"
 *   worktree.seal     context, name         -> {}   after the order: gives trusted git its index
 *   worktree.place    context, name         -> WORKTREE    moves it into the context; now it is "ready"
 *   worktree.list     context, brief?       -> [WORKTREE...], with "dirty" and "branches" unless brief
 *   worktree.sync     context, name, rules  -> WORKTREE, with "published": PUBLISHED and "sync": {...}
 *   worktree.synced   context, name, forward  -> WORKTREE, and perhaps PUBLISHED's "displaced"
 *   worktree.publish  context, name         -> PUBLISHED; repairs what it can't read (repair.h)
 *   worktree.take_in  context, name         -> {}   see publish_take_in
 *   worktree.shield   context, name, rules  -> {}   see checkout/shield.h
 *   worktree.remove   context, name, force  -> {"context_id", "name", "removed": true, "branch", "commit"}
 *   worktree.settle   context               -> {}   undoes or finishes each "adding" and "removing"
 *   worktree.keep     context               -> {REF: TEXT}   before it goes: see publish_keep
 *   worktree.hold     context               -> {}   before it is packed: marks its bases as in use
 *   worktree.prune    context               -> {PATH: what is kept}   clears a deleted one from every base
 *   worktree.export   context               -> {"worktrees": [NAME...], "warnings": [TEXT...]}
 *   worktree.fork     context, to           -> the same, but it writes into the draft of the context "to"
 *   worktree.import   context, from, max_bytes -> {"worktrees": [WORKTREE...], "warnings": [TEXT...]}
 *
 *   history.diff   context, step?, since, OPTIONS -> DIFF, with "steps": [ID...]
 *   worktree.diff  context, name, OPTIONS         -> DIFF, with "worktree" and "base": a commit
 *
 * OPTIONS are rules, paths?, stat, text_only and max_bytes?. DIFF is {"context_id", "patch" unless stat,
 * "files", "totals"}, as docs/reference/history.md describes it. Neither needs the lease.
 *
 * Git writes the files, in a job (sched/jobs/checkout.h). An ORDER is {"arguments": [TEXT...], "aside"?: the
 * manifest's MANIFEST_ASIDE, "exempt"?: [PATH in the view...]}. If the branch that is checked out is to move,
 * sync's result has "forward": {"ref", "name": the same for people, "commit", "orders": [ORDER...]}. synced
 * follows those, however they end.
 *
 * remove sets ignored files aside in the context, unless that would take one out from under its "rules", the
 * context's file rules (fs/view/common/rules.h). Its result then has "ignored": [PATH...] and "ignored_path".
 *
 * export writes to STATE/transfer what the worktrees borrow from their bases (transfer/transfer.h); the
 * caller removes that. import takes an unpacked archive of the context "from", whose manifest has been moved
 * to STATE/transfer/worktrees.json, and is due for as long as that file exists. It gives the bases at most
 * max_bytes, unless that is 0, and then publishes. If it fails, delete the context and call prune.
 *
 * REPO is {"name", "path", "source", "head", "commit", "bare", "shallow", "worktrees": [ID...]}. source has
 * no credentials; it, head and commit may be null.
 * ACCESS is credentials?, a plan of all (sched/config/credential.h), and ca_file?.
 * FETCHED is REPO, perhaps with "warnings": [TEXT...] and "left_out", as docs/reference/bases.md describes.
 * WORKTREE is {"context_id", "name", "path", "branch", "head", "commit", "unpublished": {...}}.
 * PUBLISHED is {"worktree": NAME, "head": the commit of the job's HEAD, "refs": {REF in the base: commit, or
 * null if deleted}, "diverged": BOOL, "repaired": BOOL}. It may have "skipped": {REF: TEXT} and "stranded",
 * "over_limit", "displaced": {REF: TEXT} (exchange.h), and after a repair "cause", "repairs": {PATH: TEXT}
 * and "set_aside":
 * {"path", "in_jobs"}.
 *
 * Before stage, place, remove, settle, export and import the caller takes the context's lease. Between seal
 * and place it gives the new routes to every view.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/fault.h"
#include "base/program.h"

#define GIT_PROGRAM "workfs-git"

struct git_helper;

/* Both optional, and called on the calling thread. */
struct git_observer {
	/* {"step": TEXT, "done": N, "total": N or null} */
	void (*progress)(void *data, const json_t *progress);
	/* Asked about ten times a second. A fault ends the call, as a crash would, and is the call's. */
	int (*check)(void *data, const struct stall *stall, struct fault *fault);
	void *data;
};

/* Starts nothing yet. */
int git_helper_new(struct git_helper **ret, struct fault *fault);

/* Only when no call is under way. Ends the helper and reaps it. */
void git_helper_free(struct git_helper *helper);

/* When it returns, the call's process is gone. A server that won't end it is killed. observer may be NULL. */
int git_helper_call(struct git_helper *helper, const json_t *request, const struct git_observer *observer,
		    json_t **ret, struct fault *fault);
