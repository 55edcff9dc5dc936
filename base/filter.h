/* Seccomp filters. filter-compiler.c says what each refuses, and compiles them during the build. */
#pragma once

#include <linux/filter.h>

extern const struct sock_fprog filter_job;
extern const struct sock_fprog filter_view;
extern const struct sock_fprog filter_git;         /* no sockets */
extern const struct sock_fprog filter_git_network; /* the same with sockets, for the proxy */
extern const struct sock_fprog filter_git_source;  /* sockets and programs, for clone and fetch */
extern const struct sock_fprog filter_search;      /* no sockets, but it may run a program */

/*
 * Sets no_new_privs, and filters every thread of this process and all that it starts.
 * -EOPNOTSUPP: the kernel has no seccomp filters, or an outer filter forbids more.
 */
int filter_install(const struct sock_fprog *filter);
