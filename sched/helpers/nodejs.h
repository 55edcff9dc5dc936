/* Node.js before 22.21 ignores https_proxy, so each job's NODE_OPTIONS has it load a script that doesn't. */
#pragma once

#define NODE_SCRIPT_PATH "/etc/workfs-node.cjs"

extern const char node_script[];
