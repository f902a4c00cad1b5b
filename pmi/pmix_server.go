package pmi

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"time"

	"gompiexec/pmi/bfrops"
)

// PMIx clients connect only over TCP, and the uid that one claims proves nothing.
// Since a client can start programs and delete files, the caller must admit only
// the job's user. The namespace, which holds 128 random bits, is a second factor.

const (
	headerSize        = 16
	maxHandshake      = 128 << 10
	maxPMIxMessage    = 4 << 20
	maxSessions       = 16 // of one rank at a time
	handshakeDeadline = time.Minute
)

// PMIxEnv returns the variables, for all ranks of a world on a host, that lead
// libpmix to a server.
func PMIxEnv(w *World, host int, server netip.AddrPort) []string {
	return []string{
		"PMIX_NAMESPACE=" + w.Name,
		"PMIX_SERVER_URI3=gompiexec.0;tcp4://" + server.String(),  // the 3 picks the dialect
		"PMIX_SERVER_URI21=gompiexec.0;tcp4://" + server.String(), // libpmix 2 reads only this
		"PMIX_VERSION=4.2.2",                                      // without it, Open MPI 4 cannot spawn
		"PMIX_GDS_MODULE=hash",
		"PMIX_SECURITY_MODE=native",
		"PMIX_BFROP_BUFFER_TYPE=PMIX_BFROP_BUFFER_NON_DESC",
		"PMIX_HOSTNAME=" + w.Hosts[host],
		"OMPI_MCA_schizo=ompi", // without it, Open MPI 4 runs each rank as a job of one
		"OMPI_MCA_orte_bound_at_launch=1",
	}
}

// ServePMIx serves one connection until it ends, and closes it.
func (h *Host) ServePMIx(socket Socket) {
	conn := newConn(socket)
	defer conn.finish()
	_ = conn.socket.SetDeadline(time.Now().Add(handshakeDeadline))
	session := h.handshake(conn.socket)
	if session == nil || !session.attach(conn) {
		_, _ = conn.socket.Write(statusBadCredential.bytes())
		return
	}
	defer session.detach()
	_ = conn.socket.SetDeadline(time.Time{})
	session.out.write(make([]byte, 8)) // success, and the client's index
	session.serve(conn.socket)
}

// handshake reads the first message, whose header alone is in host byte order.
func (h *Host) handshake(stream io.ReadWriter) *pmixSession {
	_, body, err := readMessage(stream, binary.NativeEndian, maxHandshake)
	if err != nil {
		return nil
	}
	const plainClient, undescribed = 0, 1
	d := bfrops.NewDecoder(body)
	d.CText() // the security module, and then its credential
	d.Take(uint64(d.Uint32()))
	kind, namespace, rank := d.Byte(), d.CText(), int(d.Uint32())
	version, dialect, buffers := d.CText(), d.CText(), d.Byte()
	w := h.worldNamed(namespace)
	if d.Err() != nil || kind != plainClient || dialect != "v3" && dialect != "v21" || buffers != undescribed || w == nil || rank >= w.index.Size() {
		return nil
	}
	client := w.client(rank, h.config.Number)
	if client == nil {
		return nil
	}
	session := &pmixSession{Client: client, out: &replier{w: stream}}
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &session.version[0], &session.version[1], &session.version[2])
	return session
}

func readMessage(r io.Reader, order binary.ByteOrder, limit uint32) (tag uint32, body []byte, err error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	tag, length := order.Uint32(header[4:]), order.Uint32(header[8:])
	if length > limit {
		return tag, nil, errTooLong
	}
	body = make([]byte, length)
	_, err = io.ReadFull(r, body)
	return tag, body, err
}

// status is a PMIx status code.
type status int32

const (
	statusOK            status = 0
	statusError         status = -1
	statusBadCredential status = -12
	statusTimeout       status = -24
	statusBadParameter  status = -27
	statusNoResource    status = -29
	statusNotFound      status = -46
	statusUnsupported   status = -47
	statusDuplicateKey  status = -53
)

func (s status) Error() string { return "PMIx status " + strconv.Itoa(int(s)) }

func (s status) bytes() []byte { return bfrops.Buffer{}.Uint32(uint32(s)) }

// reply starts the body of a reply.
func (s status) reply() bfrops.Buffer { return bfrops.Buffer{}.One().Uint32(uint32(s)) }
