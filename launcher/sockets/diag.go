// Package sockets has sockets that admit only their own user, and asks the kernel
// whether the host at the other end of a connection still answers.
package sockets

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Requests and answers are those of sock_diag(7), which any user may ask of any
// socket in the network namespace.

const (
	stateEstablished = 1
	stateListening   = 10
	attributeTCPInfo = 2
	answerSize       = 72
)

var errNoSocket = errors.New("no such connection")

// answer is a struct inet_diag_msg, and its attributes.
type answer []byte

func (a answer) state() byte  { return a[1] }
func (a answer) port() uint16 { return binary.BigEndian.Uint16(a[4:]) }
func (a answer) uid() int     { return int(binary.NativeEndian.Uint32(a[64:])) }

func (a answer) tcpInfo() (info unix.TCPInfo) {
	for rest := a[answerSize:]; len(rest) >= unix.SizeofRtAttr; {
		size := min(len(rest), max(unix.SizeofRtAttr, int(binary.NativeEndian.Uint16(rest))))
		if binary.NativeEndian.Uint16(rest[2:]) == attributeTCPInfo {
			copy(unsafe.Slice((*byte)(unsafe.Pointer(&info)), unix.SizeofTCPInfo), rest[unix.SizeofRtAttr:size])
		}
		rest = rest[min(len(rest), (size+3)&^3):]
	}
	return info
}

// ListeningPorts returns the TCP ports that something listens on, as far as the
// kernel tells.
func ListeningPorts() (ports []uint16) {
	for _, anywhere := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		answers, _ := ask(unix.NLM_F_DUMP, stateListening, netip.AddrPortFrom(anywhere, 0), netip.AddrPortFrom(anywhere, 0))
		for _, a := range answers {
			ports = append(ports, a.port())
		}
	}
	return ports
}

func established(local, remote netip.AddrPort) (answer, error) {
	answers, err := ask(0, stateEstablished, local, remote)
	if err == nil && (len(answers) != 1 || answers[0].state() != stateEstablished) {
		err = errNoSocket
	}
	if err != nil {
		return nil, err
	}
	return answers[0], nil
}

func ask(flags uint16, state int, local, remote netip.AddrPort) ([]answer, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)

	var request [72]byte // a netlink header and a struct inet_diag_req_v2
	binary.NativeEndian.PutUint32(request[0:], uint32(len(request)))
	binary.NativeEndian.PutUint16(request[4:], unix.SOCK_DIAG_BY_FAMILY)
	binary.NativeEndian.PutUint16(request[6:], unix.NLM_F_REQUEST|flags)
	request[16], request[17], request[18] = unix.AF_INET6, unix.IPPROTO_TCP, 1<<(attributeTCPInfo-1)
	if local.Addr().Unmap().Is4() {
		request[16] = unix.AF_INET
	}
	binary.NativeEndian.PutUint32(request[20:], 1<<state)
	binary.BigEndian.PutUint16(request[24:], local.Port())
	binary.BigEndian.PutUint16(request[26:], remote.Port())
	copy(request[28:], local.Addr().Unmap().AsSlice())
	copy(request[44:], remote.Addr().Unmap().AsSlice())
	binary.NativeEndian.PutUint64(request[64:], 1<<64-1) // no cookie
	if _, err := unix.Write(fd, request[:]); err != nil {
		return nil, err
	}

	var answers []answer
	for {
		buffer := make([]byte, 8192)
		n, err := unix.Read(fd, buffer)
		if err != nil {
			return nil, err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		for _, message := range messages {
			if message.Header.Type != unix.SOCK_DIAG_BY_FAMILY || len(message.Data) < answerSize {
				return answers, nil
			}
			answers = append(answers, message.Data)
		}
		if err != nil || flags&unix.NLM_F_DUMP == 0 {
			return answers, err
		}
	}
}

// RoundTrip returns the shortest that a connection of this host has seen.
func RoundTrip(local, remote netip.AddrPort) (time.Duration, error) {
	a, err := established(local, remote)
	if err != nil {
		return 0, err
	}
	return time.Duration(a.tcpInfo().Min_rtt) * time.Microsecond, nil
}
