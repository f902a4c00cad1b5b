package encrypted

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// listen returns a way to dial a listener, and the caller that it admits.
func listen(t *testing.T, secret string) (dial func() *net.TCPConn, admitted <-chan *Conn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	result := make(chan *Conn, 1)
	go func() {
		if conn, err := Await(t.Context(), listener, secret); err == nil {
			result <- conn
			<-t.Context().Done()
			conn.Drop()
		}
	}()
	return func() *net.TCPConn {
		conn, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}, result
}

func pair(t *testing.T) (caller, listener *Conn) {
	dial, admitted := listen(t, "secret")
	caller, err := Call(dial(), Proof{Secret: "secret"})
	must(t, err)
	return caller, <-admitted
}

func TestBytesArriveWhateverTheirPieces(t *testing.T) {
	from, to := pair(t)
	for _, c := range []*Conn{from, to} { // so that the keys are renewed on the way
		c.sending.SetNonce(recordsPerKey - 5)
		c.receiving.SetNonce(recordsPerKey - 5)
	}
	rapid.Check(t, func(t *rapid.T) {
		from, to = to, from
		sent := make([]byte, rapid.IntRange(1, 6*maxPlain).Draw(t, "size"))
		_, _ = rand.NewChaCha8([32]byte{byte(len(sent))}).Read(sent)
		var in io.Reader = to
		if rapid.Bool().Draw(t, "short reads") {
			in = iotest.HalfReader(to)
		}
		written := make(chan error)
		go func() {
			_, err := from.Write(sent)
			written <- err
		}()
		got := make([]byte, len(sent))
		_, err := io.ReadFull(in, got)
		if err = errors.Join(err, <-written); err != nil || !bytes.Equal(got, sent) {
			t.Fatalf("other bytes arrived: %v", err)
		}
	})
}

func TestOnlyTheSecretIsAdmitted(t *testing.T) {
	dial, admitted := listen(t, "secret")
	silent := dial()
	if _, err := Call(dial(), Proof{Secret: "other"}); err == nil {
		t.Error("another secret was admitted")
	}
	caller, err := Call(dial(), Proof{Secret: "secret"})
	must(t, err)
	ours, _ := caller.Ends()
	if _, theirs := (<-admitted).Ends(); theirs != ours {
		t.Errorf("%v was admitted, not %v", theirs, ours)
	}
	if _, err := silent.Read([]byte{0}); err == nil {
		t.Error("a silent caller was not turned away")
	}
}

func TestAKeyAndTheSecretAreBothNeeded(t *testing.T) {
	key := NewKey()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	go Admit(t.Context(), listener, Proof{"secret", key}, (*Conn).Drop)
	for i, proof := range []Proof{{"secret", Key{Public: key.Public}}, {"other", Key{Public: key.Public}}, {"secret", NewKey()}, {Secret: "secret"}} {
		conn, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
		must(t, err)
		if _, err := Call(conn, proof); (err == nil) != (i == 0) {
			t.Errorf("proof %d gives %v", i, err)
		}
		conn.Close()
	}
}

func TestNoRecordIsTakenTwice(t *testing.T) {
	caller, listener := pair(t)
	_, err := caller.Write([]byte("launch"))
	must(t, err)
	if bytes.Contains(caller.sealed, []byte("launch")) {
		t.Error("the text travelled in the clear")
	}
	_, err = caller.tcp.Write(caller.sealed)
	must(t, err)
	if got, err := io.ReadAll(listener); string(got) != "launch" || !errors.Is(err, ErrForged) {
		t.Errorf("got %q and %v", got, err)
	}
}

func FuzzRecords(f *testing.F) {
	f.Add([]byte("\x00\x00"))
	f.Add([]byte("\x00\x11seventeen bytes.."))
	f.Fuzz(func(t *testing.T, data []byte) {
		caller, listener := pair(t)
		go func() {
			_, _ = caller.tcp.Write(data)
			caller.Close()
		}()
		if got, _ := io.ReadAll(listener); len(got) > 0 {
			t.Errorf("%q passed without the key", got)
		}
	})
}
