"""Archives as tools make them, and an S3 server on this machine whose requests can be watched and refused."""

import io
import tarfile
import tempfile
import threading
import zipfile
from contextlib import contextmanager

import pytest


def files_in(folder, start=""):
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return {start + file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def tar_of(members, mode="w:gz"):
    """A member is bytes, or the fields of a TarInfo."""
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=mode) as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            for key, value in (content if isinstance(content, dict) else {"size": len(content)}).items():
                setattr(info, key, value)
            tar.addfile(info, None if isinstance(content, dict) else io.BytesIO(content))
    return data.getvalue()


def zip_of(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return data.getvalue()


@pytest.fixture
def scratch(tmp_path_factory, monkeypatch):
    """The folder for temporary files, of child processes too."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@contextmanager
def serving(application):
    """Gives the address of a WSGI application."""
    from werkzeug.serving import WSGIRequestHandler, make_server

    class Quiet(WSGIRequestHandler):
        def log(self, *_):
            pass

    server = make_server("127.0.0.1", 0, application, threaded=True, request_handler=Quiet)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


class S3:
    """Moto's server. `refuses` is given the line of each request, such as "PUT /bucket/key?query"."""

    def __init__(self):
        from moto.server import create_backend_app

        self._moto = create_backend_app("s3")
        self.requests, self.refuses = [], lambda request: False

    def __call__(self, environ, respond):
        request = f"{environ['REQUEST_METHOD']} {environ['PATH_INFO']}?{environ['QUERY_STRING']}".removesuffix("?")
        self.requests.append(request)
        if not self.refuses(request):
            return self._moto(environ, respond)
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        respond("403 Forbidden", [("Content-Type", "application/xml")])
        return [b"<Error><Code>AccessDenied</Code><Message>Refused by the test</Message></Error>"]


@contextmanager
def running_s3(folder):
    """Every client, in child processes too, is sent there and looks for credentials nowhere else."""
    import boto3
    import s3fs

    with serving(server := S3()) as address, pytest.MonkeyPatch.context() as patch:
        settings = {
            "AWS_ENDPOINT_URL": address,
            "AWS_ENDPOINT_URL_S3": address,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": str(folder / "absent"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "absent"),
            "no_proxy": "127.0.0.1",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"):
            patch.delenv(name, raising=False)
        s3fs.S3FileSystem.clear_instance_cache()
        assert s3fs.S3FileSystem().connect().meta.endpoint_url == address
        server.client = boto3.Session().client("s3", endpoint_url=address)
        yield server
        s3fs.S3FileSystem.clear_instance_cache()


class Bucket:
    """Through boto3, so that no test believes our own view of the store."""

    def __init__(self, server, name):
        self.server, self.name, self.url = server, name, f"s3://{name}"
        server.client.create_bucket(Bucket=name)

    def put(self, files):
        for key, data in files.items():
            self.server.client.put_object(Bucket=self.name, Key=key, Body=data)

    def files(self, start=""):
        client = self.server.client
        keys = [each["Key"] for each in client.list_objects_v2(Bucket=self.name, Prefix=start).get("Contents", [])]
        return {key.removeprefix(start): client.get_object(Bucket=self.name, Key=key)["Body"].read() for key in keys}
