/* Who a job is inside its sandbox, whatever its ids on the host. */
#pragma once

#define JOB_USER_ID 1000 /* user and group */
#define JOB_USER_NAME "workfs"
#define JOB_USER_HOST "workfs"
#define JOB_USER_SHELL "/bin/bash"
