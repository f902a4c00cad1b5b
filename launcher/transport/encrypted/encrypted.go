// Package encrypted is a TCP connection between two processes that share a secret,
// encrypted and authenticated with the Noise protocol. It takes one round trip
// and no signature, and so a small part of what an SSH or TLS handshake costs.
package encrypted

import (
	"bufio"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/flynn/noise"
)

// A record is a length in two bytes, and a Noise message.
const (
	lengthSize = 2
	tagSize    = 16
	maxPlain   = noise.MaxMsgLen - tagSize
	// recordsPerKey keeps each key far inside the limits of AES-GCM.
	recordsPerKey = 1 << 20
)

// Conn is for one reader and one writer.
type Conn struct {
	tcp                *net.TCPConn
	in                 *bufio.Reader
	sending, receiving *noise.CipherState
	sealed             []byte // being written
	record             []byte // being read
	unread             []byte // of the record, once opened
}

// Proof is how the two ends know each other.
type Proof struct {
	Secret string
	// Key, if set, is the listener's, of which the caller has the public half. With it, nobody
	// can test guesses at a weak secret but by calling.
	Key Key
}

// Key is a pair of keys.
type Key = noise.DHKey

// NewKey returns a fresh one.
func NewKey() Key {
	key, _ := noise.DH25519.GenerateKeypair(rand.Reader) // which cannot fail
	return key
}

// Call makes the handshake on a connection that we dialled.
func Call(conn *net.TCPConn, proof Proof) (*Conn, error) {
	c, handshake := begin(conn, proof, true)
	_, _, err := c.say(handshake)
	if err == nil {
		c.sending, c.receiving, err = c.hear(handshake)
	}
	if err == nil {
		_, err = c.Write([]byte{0}) // anyone could have repeated our first message
	}
	return c, err
}

// Await returns the first caller that knows the secret, and closes the listener.
func Await(ctx context.Context, listener *net.TCPListener, secret string) (*Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer listener.Close()
	admitted := make(chan *Conn)
	go Admit(ctx, listener, Proof{Secret: secret}, func(c *Conn) {
		select {
		case admitted <- c:
		case <-ctx.Done():
			c.Drop()
		}
	})
	select {
	case c := <-admitted:
		return c, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Admit serves each caller that gives the proof, until ctx ends and closes the listener.
// Other callers cannot hold it up.
func Admit(ctx context.Context, listener *net.TCPListener, proof Proof, serve func(*Conn)) {
	context.AfterFunc(ctx, func() { listener.Close() })
	for ctx.Err() == nil {
		conn, err := listener.AcceptTCP()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // descriptors may have run out
			continue
		}
		go func() {
			_ = conn.SetKeepAlive(false) // Go's default would give up in an outage that the job may survive
			keep := context.AfterFunc(ctx, func() { conn.Close() })
			c, err := answer(conn, proof)
			if keep() && err == nil {
				serve(c)
			} else {
				conn.Close()
			}
		}()
	}
}

func answer(conn *net.TCPConn, proof Proof) (*Conn, error) {
	c, handshake := begin(conn, proof, false)
	_, _, err := c.hear(handshake)
	if err == nil {
		c.receiving, c.sending, err = c.say(handshake)
	}
	if err == nil {
		_, err = c.Read([]byte{0})
	}
	return c, err
}

func begin(conn *net.TCPConn, proof Proof, calls bool) (*Conn, *noise.HandshakeState) {
	secret := sha256.Sum256([]byte(proof.Secret))
	config := noise.Config{
		CipherSuite: noise.NewCipherSuite(noise.DH25519, noise.CipherAESGCM, noise.HashSHA256),
		Pattern:     noise.HandshakeNN, PresharedKey: secret[:], Initiator: calls,
	}
	switch {
	case proof.Key.Public == nil:
	case calls:
		config.Pattern, config.PeerStatic = noise.HandshakeNK, proof.Key.Public
	default:
		config.Pattern, config.StaticKeypair = noise.HandshakeNK, proof.Key
	}
	handshake, _ := noise.NewHandshakeState(config) // fails only for a secret of another size
	return &Conn{tcp: conn, in: bufio.NewReader(conn)}, handshake
}

// say and hear return, with the last message, the caller's cipher and the other's.
func (c *Conn) say(handshake *noise.HandshakeState) (callers, others *noise.CipherState, err error) {
	message, callers, others, err := handshake.WriteMessage(nil, nil)
	if err == nil {
		_, err = c.tcp.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...))
	}
	return callers, others, err
}

func (c *Conn) hear(handshake *noise.HandshakeState) (callers, others *noise.CipherState, err error) {
	if err = c.readRecord(); err == nil {
		_, callers, others, err = handshake.ReadMessage(nil, c.record)
	}
	return callers, others, err
}

func (c *Conn) readRecord() error {
	var length [lengthSize]byte
	if _, err := io.ReadFull(c.in, length[:]); err != nil {
		return err
	}
	n := int(binary.BigEndian.Uint16(length[:]))
	c.record = slices.Grow(c.record[:0], n)[:n]
	_, err := io.ReadFull(c.in, c.record)
	return err
}

// ErrForged is a record that the other end did not write.
var ErrForged = errors.New("the connection's data was changed on its way")

func (c *Conn) Read(data []byte) (n int, err error) {
	if len(c.unread) == 0 {
		if err := c.readRecord(); err != nil {
			return 0, err
		}
		into, fits := c.record, len(c.record)-tagSize <= len(data)
		if fits { // which spares a copy
			into = data
		}
		plain, err := c.receiving.Decrypt(into[:0], nil, c.record)
		if err != nil {
			return 0, ErrForged
		}
		renew(c.receiving)
		if fits {
			return len(plain), nil
		}
		c.unread = plain
	}
	n = copy(data, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *Conn) Write(data []byte) (n int, err error) {
	const recordsPerWrite = 4
	for batch := range slices.Chunk(data, recordsPerWrite*maxPlain) {
		c.sealed = c.sealed[:0]
		for plain := range slices.Chunk(batch, maxPlain) {
			c.sealed = binary.BigEndian.AppendUint16(c.sealed, uint16(len(plain)+tagSize))
			if c.sealed, err = c.sending.Encrypt(c.sealed, nil, plain); err != nil {
				return n, err
			}
			renew(c.sending)
		}
		if _, err := c.tcp.Write(c.sealed); err != nil {
			return n, err
		}
		n += len(batch)
	}
	return n, nil
}

// Close ends our writing only. If we closed the socket, anything that arrived
// would reset the connection and drop what is still to be sent.
func (c *Conn) Close() error { return c.tcp.CloseWrite() }

// Drop closes the socket.
func (c *Conn) Drop() { c.tcp.Close() }

// Ends returns our address and the other's.
func (c *Conn) Ends() (local, remote netip.AddrPort) {
	return c.tcp.LocalAddr().(*net.TCPAddr).AddrPort(), c.tcp.RemoteAddr().(*net.TCPAddr).AddrPort()
}

func renew(cipher *noise.CipherState) {
	if cipher.Nonce()%recordsPerKey == 0 {
		cipher.Rekey()
	}
}
