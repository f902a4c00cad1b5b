package fleet

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"gompiexec/launcher/sockets"
	"gompiexec/launcher/wire"
)

// survivor is a remote agent's link. It only passes frames through, unless the launcher
// says Resumable: then it outlives its link, and takes another. After Resume it is itself
// that other link, for an older agent on this host.
type survivor struct {
	relay *Relay
	in    *wire.Queue[wire.Frame] // nil until Resumable

	mu sync.Mutex
	replay
	link     wire.Link // nil while we stand in for another agent
	listener *os.File
	giveUp   *time.Timer
}

func newSurvivor(relay *Relay) *survivor { return &survivor{relay: relay, link: relay} }

func (s *survivor) Send(frame wire.Frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener != nil {
		s.keep(frame.Message)
	} else {
		s.dropped++
	}
	if s.link != nil {
		s.link.Send(frame)
	}
}

func (s *survivor) Receive() (wire.Frame, error) {
	if s.in == nil {
		frame, err := s.relay.Receive()
		switch m := frame.Message.(type) {
		case *wire.Resumable:
			s.listen(m)
		case *wire.Resume:
			s.bridge(m)
			return wire.Frame{}, io.EOF
		case *wire.Abandoned:
			return frame, io.EOF
		default:
			return frame, err
		}
	}
	frame, _, err := s.in.Take()
	return frame, err
}

func (s *survivor) Close() {
	s.mu.Lock()
	link, listener := s.link, s.listener
	s.mu.Unlock()
	if listener != nil {
		listener.Close()
	}
	if link != nil && link != wire.Link(s.relay) {
		link.Close()
	}
	s.relay.Close()
}

// listen takes calls at any time: the launcher may find a relay silent before we do.
func (s *survivor) listen(m *wire.Resumable) {
	s.in = wire.NewQueue[wire.Frame]()
	listener, err := sockets.Listen(m.Socket)
	if err != nil {
		go s.read(s.relay, 0)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listener = listener
	go s.read(s.relay, m.Limit)
	go func() {
		for {
			conn, err := sockets.Accept(listener)
			if err != nil {
				return
			}
			go s.read(wire.NewLink(conn), m.Limit)
		}
	}()
}

// read passes on the frames of a link, until it fails or another has taken its place.
func (s *survivor) read(link wire.Link, limit time.Duration) {
	for more := true; more; {
		frame, err := link.Receive()
		s.mu.Lock()
		switch resume, isResume := frame.Message.(*wire.Resume); {
		case isResume:
			s.switchTo(link, resume)
		case link != s.link:
			more = false
		case err != nil:
			more, s.giveUp = false, time.AfterFunc(limit, s.in.Close)
		default:
			s.take(frame)
		}
		s.mu.Unlock()
	}
}

func (s *survivor) sendOwn(m wire.Message) { s.link.Send(wire.Frame{Message: m}) }

func (s *survivor) take(frame wire.Frame) {
	switch m := frame.Message.(type) {
	case *wire.Acknowledged:
		s.arrived(m.Frames)
	case *wire.Abandoned:
		s.in.Close()
	default:
		s.count(frame, s.sendOwn)
		s.in.Put(frame)
	}
}

func (s *survivor) switchTo(link wire.Link, m *wire.Resume) {
	if s.giveUp != nil {
		s.giveUp.Stop()
	}
	s.relay.CutOff() // the launcher takes over the hosts behind us too
	s.link = link
	s.sendOwn(&wire.Resume{Frames: s.got})
	s.resend(m.Frames, s.sendOwn)
}

// bridge carries frames between the launcher and an older agent, until either ends.
func (s *survivor) bridge(m *wire.Resume) {
	s.mu.Lock()
	s.link = nil
	s.mu.Unlock()
	lost := wire.Frame{Message: &wire.Lost{Cause: "its agent has ended"}}
	conn, err := sockets.Dial(m.Socket)
	if err != nil {
		s.relay.Send(lost)
		return
	}
	old := wire.NewLink(conn)
	old.Send(wire.Frame{Message: m})
	go func() {
		defer old.Close()
		for {
			frame, err := s.relay.Receive() // this goes on serving the hosts that we have adopted
			if err == nil {
				old.Send(frame)
				continue
			}
			if m.Direct && !errors.Is(err, errSilent) {
				old.Send(wire.Frame{Message: &wire.Abandoned{}})
			}
			return
		}
	}()
	for {
		frame, err := old.Receive()
		if err != nil {
			frame = lost
		}
		s.relay.Send(frame)
		if _, done := frame.Message.(*wire.Done); done || err != nil {
			return
		}
	}
}
