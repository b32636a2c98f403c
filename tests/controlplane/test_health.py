from django.db import connection


def test_the_probes_need_no_token(db, client):
    assert [client.get(path).content for path in ("/healthz", "/readyz")] == [b"ok\n", b"ok\n"]


def test_without_its_tables_gpuplane_is_alive_and_not_ready(db, client):
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE clusters_cluster RENAME TO not_migrated")

    assert [client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
