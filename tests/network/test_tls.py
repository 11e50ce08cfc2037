import socket
import ssl

import pytest

from nightdesk.network.tls import http_tls, mail_tls
from tests.support.site import Site
from tests.support.tls import Certificate


@pytest.mark.parametrize("make_context", [http_tls.__wrapped__, mail_tls])
def test_a_home_made_authority_vouches_for_its_own_names_alone(make_context, tmp_path, monkeypatch):
    authority, stranger = Certificate(tmp_path, "authority"), Certificate(tmp_path, "stranger")
    certificate = Certificate(tmp_path, "site.test", authority)
    served = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    served.load_cert_chain(certificate.file, certificate.key_file)

    def greet(name, trusted):
        monkeypatch.setenv("SSL_CERT_FILE", str(trusted.file))
        with make_context().wrap_socket(
            socket.create_connection(("127.0.0.1", site.port)), server_hostname=name
        ) as tls:
            return tls.getpeercert()["subjectAltName"]

    with Site(served) as site:
        assert greet("site.test", authority) == (("DNS", "site.test"),)
        with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
            greet("other.test", authority)
        with pytest.raises(ssl.SSLCertVerificationError, match="issuer"):
            greet("site.test", stranger)
