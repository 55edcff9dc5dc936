#include "api/http/routes.h"

const struct http_adapter *const http_adapters[] = {
	&health_adapter,      &nodes_adapter,    &rest_adapter, &metrics_adapter,
	&opensandbox_adapter, &rossoctl_adapter, &mcp_adapter,  NULL,
};
