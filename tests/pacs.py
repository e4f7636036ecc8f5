"""Stand-ins for a PACS that misbehave on request, and a gateway's configuration."""

import io
import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pydicom
import pynetdicom

from alterscope_services.frontends.gateway.associations import tune_socket
from alterscope_services.frontends.gateway.transports import PLAIN, SENT
from samples import dicom_image, texture
from support import daemon, free_port


class Pacs:
    """A C-STORE receiver. `received` holds each copy of each object, by UID, whatever `status` says."""

    def __init__(self, tls=None, syntaxes=PLAIN):
        self.port, self.received, self.refused, self._tls = free_port(), defaultdict(list), set(), tls
        self.status, self._syntaxes = 0, syntaxes
        self.start()

    def start(self):
        self._entity = pynetdicom.AE("PACS")
        for kind in SENT:
            self._entity.add_supported_context(kind, self._syntaxes)
        self._entity.maximum_pdu_size = 0
        handlers = [(pynetdicom.evt.EVT_C_STORE, self._store), (pynetdicom.evt.EVT_CONN_OPEN, tune_socket)]
        self._entity.start_server(("127.0.0.1", self.port), False, self._tls, handlers)

    def stop(self):
        self._entity.shutdown()

    def objects(self):
        return [pydicom.dcmread(io.BytesIO(copies[0])) for copies in list(self.received.values())]

    def _store(self, event):
        if event.request.AffectedSOPClassUID in self.refused:
            return 0xC000
        self.received[event.request.AffectedSOPInstanceUID].append(event.encoded_dataset())
        return self.status


class WebPacs(ThreadingHTTPServer):
    """A STOW-RS server that lists the classes and syntaxes in `refused` as failed, for that `reason`."""

    def __init__(self):
        self.stored, self.refused, self.reason = [], set(), 0xA900
        super().__init__(("127.0.0.1", 0), _Stow)
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Stow(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        dataset = pydicom.dcmread(
            io.BytesIO(body[body.index(b"DICM") - 128 :]),
            stop_before_pixels=True,
            specific_tags=["SOPClassUID", "SOPInstanceUID"],
        )
        refused = not self.server.refused.isdisjoint(
            (dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID)
        )
        item, answer = pydicom.Dataset(), pydicom.Dataset()
        if refused:
            item.FailureReason = self.server.reason
        item.ReferencedSOPInstanceUID = dataset.SOPInstanceUID
        setattr(answer, "FailedSOPSequence" if refused else "ReferencedSOPSequence", [item])
        self.server.stored += [dataset.SOPClassUID] * (not refused)
        self.send_response(409 if refused else 200)
        self.send_header("Content-Type", "application/dicom+json; charset=utf-8")
        self.end_headers()
        self.wfile.write(answer.to_json().encode())

    def log_message(self, *_):
        pass


def configure(folder, destinations, rules=None, **settings):
    """Write a gateway's TOML file. Each destination is a table, or a C-STORE port."""

    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{k} = {toml(v)}" for k, v in value.items()) + "}"
        return (
            f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value, default=str)
        )

    usual = {
        "spool": "spool",
        **dict.fromkeys(("port", "metrics_port", "health_port", "reserve_megabytes"), 0),
        "senders": [{"ae_title": "PACS", "address": "127.0.0.1"}],
        "destinations": {
            name: {"ae_title": "PACS", "port": to} if isinstance(to, int) else to
            for name, to in destinations.items()
        },
        "rules": rules or [{"model": "tiny", "send_to": list(destinations)}],
    }
    (folder / "gateway.toml").write_text("\n".join(f"{k} = {toml(v)}" for k, v in (usual | settings).items()))
    return folder / "gateway.toml"


def gateway(config, **environment):
    return daemon("gateway", "--config", config, **environment)


def held(folder):
    """What the spool holds, but for its memory of what is done."""
    return [path for path in folder.glob("spool/*/**/*") if path.is_file() and path.parent.name != "done"]


def photograph(seed=0, **tags):
    return dicom_image(texture("dots", seed), **{"Modality": "XC", "PatientID": f"SECRET{seed}"} | tags)


def send(address, *datasets, calling="PACS", called="ALTERSCOPE", tls=None, patience=10):
    """Each data set's C-STORE status; None where the gateway gave none."""
    entity, statuses = pynetdicom.AE(calling), []
    entity.add_requested_context("1.2.840.10008.1.1")
    for kind in {dataset.SOPClassUID for dataset in datasets}:
        entity.add_requested_context(kind, pydicom.uid.ExplicitVRLittleEndian)
    entity.acse_timeout = entity.dimse_timeout = patience
    port = int(str(address).rpartition(":")[2])
    association = entity.associate(
        "127.0.0.1",
        port,
        ae_title=called,
        tls_args=tls and (tls, "localhost"),
        evt_handlers=[(pynetdicom.evt.EVT_CONN_OPEN, tune_socket)],
    )
    for dataset in datasets:
        try:
            statuses.append(association.send_c_store(dataset).get("Status"))
        except RuntimeError, ValueError:
            statuses.append(None)
    association.release()
    return statuses
