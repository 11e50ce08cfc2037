from tests.support.client import Client, at, built_in, in_seconds, new_id, refusal, schedule


def test_an_admin_makes_and_lists_users(server, me):
    user_id = new_id()
    made = server.admin.post("/admin/users", {"user_id": user_id, "email": " Ada@Example.com "})
    assert Client(server.url, made["token"]).get("/me")["principal"] == made["user"]
    assert (made["user"]["email"], made["user"]["admin"]) == ("ada@example.com", False)
    assert made["user"] in server.admin.get("/admin/users")["users"]
    assert server.admin.send("POST", "/admin/users", {"user_id": user_id}).status_code == 400
    assert me.send("POST", "/admin/users", {"user_id": new_id()}).status_code == 403
    assert me.send("GET", "/admin/users").status_code == 403
    assert me.send("PATCH", f"/admin/users/{me.id}", {"roles": ["admin"]}).status_code == 403


def test_a_user_changes_their_email_and_token_but_not_their_roles(server, me):
    assert me.ok("PATCH", "/me", {"email": "me@example.com"})["user"]["email"] == "me@example.com"
    assert me.send("PATCH", "/me", {"email": "a@example.com, b@example.com"}).status_code == 422
    assert me.send("PATCH", "/me", {"roles": ["admin"]}).status_code == 422
    renewed = Client(server.url, me.ok("PATCH", "/me", {"rotate_token": True})["token"])
    assert refusal(me.send("GET", "/automations")) == (401, "unauthorized", None)
    assert renewed.get("/me")["principal"]["email"] == "me@example.com"


def test_an_account_takes_only_an_address_that_can_be_mailed(me):
    for unusable in ("ada%relay@example.com", "ada..l@example.com", "josé@example.com"):
        assert me.send("PATCH", "/me", {"email": unusable}).status_code == 422
    assert me.ok("PATCH", "/me", {"email": "ada@bücher.example"})["user"]["email"] == "ada@xn--bcher-kva.example"
    assert me.ok("PATCH", "/me", {"email": " "})["user"]["email"] is None


def test_a_disabled_user_is_signed_out_and_admin_cannot_be(server, me):
    server.admin.ok("PATCH", f"/admin/users/{me.id}", {"enabled": False})
    assert me.send("GET", "/me").status_code == 401
    assert server.admin.send("PATCH", "/admin/users/admin", {"enabled": False}).status_code == 400


def test_a_changed_admin_token_outlasts_a_restart(new_server, server):
    own = new_server(**server.shared_temporal()).start()
    token = own.admin.ok("PATCH", "/me", {"rotate_token": True})["token"]
    own.process.stop()
    own.start()
    assert own.admin.send("GET", "/me").status_code == 401
    assert (own.data_dir / "auth" / "bootstrap-admin-token").read_text().strip() == token


def test_a_disabled_users_ticks_are_held(server, me):
    target, start = built_in("reminder", prompt="Stretch"), in_seconds(6)
    held = me.create(target, schedule(start_at=start))
    server.admin.ok("PATCH", f"/admin/users/{me.id}", {"enabled": False})
    other = server.new_user().create(target, schedule(start_at=start))
    other.reaches(1)
    server.admin.ok("PATCH", f"/admin/users/{me.id}", {"enabled": True})
    assert held.rows() == []
    held.revise(title="Any turn releases it")
    assert at(held.reaches(1)["fired_at"]) == at(start)


def test_a_user_id_that_differs_only_in_case_or_unicode_form_is_refused(server):
    name = f"émile-{new_id()}"
    server.admin.post("/admin/users", {"user_id": name})
    for user_id in ("Admin", "\uff41dmin", name.upper()):
        response = server.admin.send("POST", "/admin/users", {"user_id": user_id})
        assert (response.status_code, "already exists" in response.text) == (400, True)
