/* Who a job is inside its sandbox, whatever its ids on the host. */
#pragma once

#define ACCOUNT_ID 1000 /* user and group */
#define ACCOUNT_NAME "workfs"
#define ACCOUNT_HOST "workfs"
#define ACCOUNT_SHELL "/bin/bash"
