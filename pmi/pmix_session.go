package pmi

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"gompiexec/pmi/bfrops"
)

// The commands of a PMIx client.
const (
	cmdInit       = 0
	cmdAbort      = 1
	cmdCommit     = 2
	cmdFence      = 3
	cmdGet        = 4
	cmdFinalize   = 5
	cmdPublish    = 6
	cmdLookup     = 7
	cmdUnpublish  = 8
	cmdSpawn      = 9
	cmdConnect    = 10
	cmdDisconnect = 11
	cmdNotify     = 12
	cmdWatch      = 13
	cmdUnwatch    = 14
	cmdLog        = 16
	cmdJobControl = 18
	cmdGroupBuild = 24
	cmdGroupDrop  = 28
	cmdRefresh    = 33
)

// pmixSession is one connection of a PMIx client. A reply repeats the tag of
// its request, and may overtake others.
type pmixSession struct {
	*Client
	conn        *Conn
	out         *replier
	version     [3]int // of the client's libpmix
	initialized bool   // and not finalized

	// Guarded by host.mu.
	watchesAll bool
	watched    map[int]bool
	toldOf     int // so many of the dead
}

// pmixRequest is a request being decoded and answered.
type pmixRequest struct {
	*pmixSession
	*bfrops.Decoder
	tag uint32
}

func (s *pmixSession) attach(conn *Conn) bool {
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	if s.left || len(s.sessions) >= maxSessions {
		return false
	}
	s.conn, s.sessions = conn, append(s.sessions, s)
	return true
}

func (s *pmixSession) detach() {
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	s.sessions = slices.DeleteFunc(slices.Clone(s.sessions), func(other *pmixSession) bool { return other == s })
	if s.initialized {
		s.disconnect()
	}
}

func (s *pmixSession) serve(stream io.Reader) {
	in := bufio.NewReaderSize(stream, 1024)
	for {
		tag, body, err := readMessage(in, binary.BigEndian, maxPMIxMessage)
		if errors.Is(err, errTooLong) {
			s.send(tag, statusNoResource.reply())
		}
		if err != nil {
			return
		}
		r := pmixRequest{s, bfrops.NewDecoder(body), tag}
		if err := r.answer(); err != nil {
			failure := statusNoResource
			if errors.Is(err, bfrops.ErrMalformed) {
				failure = statusBadParameter
			}
			errors.As(err, &failure)
			r.reply(failure.reply())
		}
	}
}

func (s *pmixSession) send(tag uint32, body bfrops.Buffer) {
	message := make(bfrops.Buffer, 0, headerSize+len(body))
	s.out.write(append(message.Uint32(0).Uint32(tag).Uint32(uint32(len(body))).Uint32(0), body...))
}

func (r pmixRequest) reply(body bfrops.Buffer) { r.send(r.tag, body) }

// answer replies, now or later, unless it returns an error.
func (r pmixRequest) answer() error {
	command := r.One().Byte()
	if r.Err() != nil {
		return r.Err()
	}
	switch command {
	case cmdInit:
		if r.version[0] < 3 { // it cannot register its files for cleanup
			r.world.joined.Do(r.host.config.Joined)
		}
		r.initialized = r.admit(0)
		if r.initialized {
			r.reply(r.jobInfo(r.world, true))
		}
	case cmdAbort:
		r.abort(int(int32(r.One().Uint32())), r.One().Text())
		r.reply(statusOK.reply())
	case cmdCommit:
		return r.commit()
	case cmdGet, cmdRefresh:
		return r.getData(command == cmdRefresh)
	case cmdFence, cmdConnect, cmdDisconnect, cmdGroupBuild, cmdGroupDrop:
		return r.collective(command)
	case cmdFinalize:
		r.initialized = false
		r.setStage(Finalized)
		r.reply(statusOK.reply())
	case cmdPublish:
		return r.publish()
	case cmdLookup, cmdUnpublish:
		return r.lookup(command == cmdUnpublish)
	case cmdSpawn:
		return r.spawn()
	case cmdNotify:
		return r.notify()
	case cmdWatch:
		return r.watch()
	case cmdUnwatch: // wants no reply; the client drops what it no longer watches
	case cmdLog:
		return r.log()
	case cmdJobControl:
		return r.registerCleanup()
	default:
		return statusUnsupported
	}
	return nil
}

// spend takes room in the store for something that the job keeps elsewhere.
func (r pmixRequest) spend(bytes int) error {
	r.host.mu.Lock()
	defer r.host.mu.Unlock()
	return r.host.spend(bytes + entryCost)
}

func (r pmixRequest) log() error {
	r.One().Uint64() // the time
	data, options := r.Infos(), r.Infos()
	text := data.Text("pmix.log.stderr") + data.Text("pmix.log.stdout")
	if r.Err() != nil || text == "" {
		return statusUnsupported // the client then prints it itself
	}
	if err := r.spend(len(text)); err != nil {
		return err
	}
	r.host.config.Send(Message{Log: &Log{Topic: options.Text("pmix.log.key") + options.Text("pmix.log.val"), Text: text}})
	r.reply(statusOK.reply())
	return nil
}

// registerCleanup serves the one kind of job control that MPI libraries use.
// Without it, each killed rank of Open MPI would leak 4 to 16 MiB of /dev/shm.
func (r pmixRequest) registerCleanup() error {
	r.Procs()
	options := r.Infos()
	files, dirs := options.Text("pmix.reg.cleanup"), options.Text("pmix.reg.cleanupdir")
	if r.Err() != nil || files+dirs == "" {
		return statusUnsupported
	}
	if err := r.spend(len(files + dirs)); err != nil {
		return err
	}
	// Where some of a directory is to be kept, we leave it all.
	recursive := options.Flag("pmix.clnup.recurse") &&
		!options.Has("pmix.clnup.ignore") && !options.Flag("pmix.clnup.empty") && !options.Flag("pmix.clnup.lvtop")
	register := func(list string, recursive bool) {
		for path := range strings.SplitSeq(list, ",") {
			if filepath.IsAbs(path) {
				r.host.config.Leftover(path, recursive)
			}
		}
	}
	register(files, false)
	register(dirs, recursive)
	r.reply(statusOK.reply().Infos())
	return nil
}

func (r pmixRequest) watch() error {
	codes := bfrops.List(r.Decoder, r.Uint32)
	if r.Err() != nil {
		return r.Err()
	}
	r.reply(statusOK.reply())
	r.host.mu.Lock()
	defer r.host.mu.Unlock()
	r.watchesAll = r.watchesAll || len(codes) == 0 || len(r.watched)+len(codes) > maxHeld
	if r.watched == nil {
		r.watched = map[int]bool{}
	}
	for i := 0; i < len(codes) && len(r.watched) < maxHeld; i++ {
		r.watched[int(int32(codes[i]))] = true
	}
	r.tellOfDead()
	return nil
}

func (r pmixRequest) notify() error {
	const toLauncher, toHost, toWorld, toSelf = 1, 2, 3, 7
	code, reach := int(int32(r.One().Uint32())), r.One().Byte()
	infos := r.Infos()
	if r.Err() != nil {
		return r.Err()
	}
	if reach != toLauncher && reach != toSelf {
		r.host.config.Send(Message{Event: &Event{
			Source: r.proc, Code: code, OnlyHost: reach == toHost, OnlyWorld: reach == toWorld, Infos: bfrops.Buffer{}.Infos(infos...),
		}})
	}
	r.reply(statusOK.reply())
	return nil
}

const eventTag = 0

func eventBody(code int, source bfrops.Proc, infos []byte) bfrops.Buffer {
	return append(bfrops.Buffer{}.One().Byte(cmdNotify).One().Uint32(uint32(code)).One().Proc(source), infos...)
}

// deliver sends an event to the local ranks that watch for it. The caller holds h.mu.
func (h *Host) deliver(m *Event) {
	source := bfrops.Proc{Namespace: h.worlds[m.Source.World].Name, Rank: uint32(m.Source.Rank)}
	body := eventBody(m.Code, source, m.Infos)
	for _, w := range h.withRanks {
		for _, c := range w.clients {
			for _, s := range c.sessions {
				if c.proc != m.Source && (!m.OnlyWorld || w.ID == m.Source.World) && (s.watchesAll || s.watched[m.Code]) {
					_ = c.hold(func() { s.send(eventTag, body) }) // a rank that reads nothing misses events
				}
			}
		}
	}
}
