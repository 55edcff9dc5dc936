/*
 * The git helper's side of helper.h. It is a fork server because linking and starting libgit2, which loads
 * the CA bundle, takes longer than publishing a commit.
 */
#pragma once

#include "base/fault.h"

/* Forks a process for each call until control_fd ends. Those processes die with this one. */
int git_serve(int control_fd, struct fault *fault);

/* In a call's process: reads the request from fd, carries it out, and replies. */
int git_dispatch(int fd);
