// Package preload copies programs, their libraries and other files to hosts that share no file
// system with us. The launcher has a Sender for each world, and each host a Receiver with a cache.
// Hosts say what they lack, and each file then goes once to all that lack it, in a window.
package preload

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"gompiexec/launcher/wire"
)

// window is how far a host that has taken so much may lag. It starts small, so that little goes
// through sshd while the link moves past that.
func window(taken int) int { return min(wire.WideChunk+taken/2, 4<<20) }

// Sender serves the hosts of one world.
type Sender struct {
	*Sources
	world  int
	send   func([]wire.HostID, wire.Message)
	events *wire.Queue[event]

	hosts   map[wire.HostID]*recipient // until they are done
	asking  int                        // how many of them wait for contents
	lagging int                        // and how many have used up their window
}

type event struct {
	host  wire.HostID
	wants *wire.Wants
}

type recipient struct {
	wanted      []wire.Digest
	sent, taken int
}

func (r *recipient) lags() bool { return r.sent-r.taken >= window(r.taken) }

// Serve returns a Sender, which ends when all the hosts are done.
func Serve(sources *Sources, world int, hosts []wire.HostID, send func([]wire.HostID, wire.Message)) *Sender {
	s := &Sender{Sources: sources, world: world, send: send, events: wire.NewQueue[event](), hosts: map[wire.HostID]*recipient{}}
	for _, host := range hosts {
		s.hosts[host] = &recipient{}
	}
	go func() {
		defer s.events.Close()
		for len(s.hosts) > 0 {
			if s.asking < len(s.hosts) {
				s.takeEvent()
			} else {
				s.sendAllWanted()
			}
		}
	}()
	return s
}

// Put takes a host's message, and does not block. A host that is lost is Done.
func (s *Sender) Put(host wire.HostID, m *wire.Wants) { s.events.Put(event{host, m}) }

func (s *Sender) takeEvent() {
	e, _, _ := s.events.Take()
	r := s.hosts[e.host]
	switch m := e.wants; {
	case r == nil:
	case m.Done:
		s.account(r, 0, r.sent-r.taken)
		if r.wanted != nil {
			s.asking--
		}
		delete(s.hosts, e.host)
	case m.Libraries != nil:
		s.send([]wire.HostID{e.host}, &wire.Offer{World: s.world, Libraries: s.libraries(m.Command, m.Libraries)})
	case m.Contents != nil:
		r.wanted, s.asking = m.Contents, s.asking+1
	default:
		s.account(r, 0, m.Taken)
	}
}

func (s *Sender) account(r *recipient, sent, taken int) {
	if r.lags() {
		s.lagging--
	}
	r.sent, r.taken = r.sent+sent, r.taken+taken
	if r.lags() {
		s.lagging++
	}
}

func (s *Sender) sendAllWanted() {
	wanters := map[wire.Digest][]wire.HostID{}
	for _, host := range slices.Sorted(maps.Keys(s.hosts)) {
		for _, digest := range s.hosts[host].wanted {
			wanters[digest] = append(wanters[digest], host)
		}
		s.hosts[host].wanted = nil
	}
	s.asking = 0
	for digest, hosts := range wanters {
		if err := s.sendFile(digest, hosts); err != nil {
			s.send(hosts, &wire.FilePart{World: s.world, Digest: digest, Failure: err.Error()})
		}
	}
}

func (s *Sender) sendFile(digest wire.Digest, hosts []wire.HostID) error {
	source := s.byDigest[digest]
	file, err := os.Open(source.path)
	if err != nil {
		return err
	}
	defer file.Close()
	for left := source.info.Size(); left > 0; {
		for s.lagging > 0 {
			s.takeEvent()
		}
		hosts = slices.DeleteFunc(slices.Clone(hosts), func(host wire.HostID) bool { return s.hosts[host] == nil })
		if len(hosts) == 0 {
			break
		}
		part := &wire.FilePart{World: s.world, Digest: digest, Data: make([]byte, min(left, wire.WideChunk))}
		_, err := io.ReadFull(file, part.Data)
		left -= int64(len(part.Data))
		part.Left = left
		if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) || left == 0 && !source.isStill(file) {
			return fmt.Errorf("%s changed while it was being sent", source.path)
		} else if err != nil {
			return err
		}
		for _, host := range hosts {
			s.account(s.hosts[host], part.Cost(), 0)
		}
		s.send(hosts, part)
	}
	return nil
}
