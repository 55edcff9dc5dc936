"""The chart, as a real API server takes it."""


def test_the_account_may_grow_only_its_own_claim(cluster, namespace):
    cluster.install(namespace, {"storage": {"maxSize": "1Ti"}})
    token, claims = cluster.token(namespace), f"/api/v1/namespaces/{namespace}/persistentvolumeclaims"
    assert cluster.api("GET", f"{claims}/workfs", token=token)["spec"]["accessModes"] == ["ReadWriteMany"]
    assert cluster.request("GET", f"{claims}/other", token=token)[0] == 403
