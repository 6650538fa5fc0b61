import pytest

from tests.support.desk import key


def test_only_health_checks_and_the_dashboards_files_need_no_key(keyed):
    for path in ("/healthz", "/readyz", "/edri/static/index.html"):
        assert keyed.client.get(path).status_code == 200
    paths = keyed.client.get("/openapi.json", headers=key("viewer")).json()["paths"]
    assert {"/orders/{number}", "/v1/runs/{id}", "/edri/agents/stats"} <= paths.keys()
    for path in paths.keys() - {"/healthz", "/readyz"}:
        for method in paths[path]:
            assert keyed.client.request(method, path).status_code == 401, (method, path)


@pytest.mark.parametrize("header", ["Bearer wrong", "Bearer", "Basic root-key", "root-key", b"Bearer \xff"])
def test_a_wrong_key_is_a_401(keyed, header):
    response = keyed.client.get("/v1/agents", headers={"Authorization": header})
    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")


def test_each_route_needs_its_scope_and_admin_has_them_all(keyed):
    for path, allowed in (("/orders/1", "shop"), ("/orders/latest", "viewer"), ("/v1/approvals", "root")):
        for name in ("shop", "viewer", "root"):
            assert keyed.client.get(path, headers=key(name)).status_code == (
                200 if name in (allowed, "root") else 403
            )
    assert (
        keyed.client.get("/orders/1", headers={"Authorization": "bearer  shop-key"}).json()["caller"]
        == "shop"
    )


def test_an_agent_that_is_hidden_or_not_the_keys_is_unlisted_and_a_404(keyed):
    for name, visible in (("shop", ["public"]), ("root", ["public", "limited"])):
        assert [
            agent["name"] for agent in keyed.client.get("/v1/agents", headers=key(name)).json()["agents"]
        ] == visible
        for agent in ("public", "limited", "hidden"):
            response = keyed.run(agent, "hi", headers=key(name))
            assert response.status_code == (200 if agent in visible else 404)
            assert "hidden" not in response.text


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "evil.example"},
        {"Host": "localhost.evil.example:80"},
        {"Origin": "http://evil.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Forwarded": "for=192.0.2.1"},
        {"X-Forwarded-For": "192.0.2.1"},
        {"X-Forwarded-Proto": "https"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
    ids=str,
)
def test_with_no_key_other_sites_and_proxies_get_403(keyless, keyed, headers):
    assert keyless.run("public", "hi", headers=headers).status_code == 403
    assert keyed.run("public", "hi", headers=headers | key("shop")).status_code == 200


def test_with_no_key_this_machine_has_every_scope(keyless):
    for host in ("localhost:1", "LOCALHOST", "[::1]:8420", "127.0.0.1"):
        headers = {"Host": host, "Origin": f"http://{host}"}
        assert keyless.client.get("/session", headers=headers).json()["scopes"] == [
            "admin",
            "approve",
            "inspect",
            "run",
        ]


def test_a_session_cookie_counts_on_a_write_only_from_the_daemons_origin(keyed):
    signed_in = keyed.client.post("/session", headers=key("shop"))
    keyed.client.cookies.clear()
    cookie, *attributes = signed_in.headers["set-cookie"].split("; ")
    assert {"HttpOnly", "SameSite=strict"} <= set(attributes)
    assert "shop-key" not in cookie
    assert keyed.client.get("/orders/1", headers={"Cookie": cookie}).json()["caller"] == "shop"
    for origin, status in (({"Origin": keyed.url}, 200), ({"Origin": "http://127.0.0.1:1"}, 403), ({}, 403)):
        assert keyed.run("public", "hi", headers={"Cookie": cookie, **origin}).status_code == status
    for forged in (cookie.replace("shop", "root"), cookie[:-1], "edrid_session=root", "edrid_session=::"):
        assert keyed.client.get("/orders/1", headers={"Cookie": forged}).status_code == 401
