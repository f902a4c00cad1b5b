package launcher

import (
	"bufio"
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"math"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gompiexec/launcher/agent"
	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/fleet"
	"gompiexec/launcher/wire"
)

var simulatedHosts = flag.Int("hosts", 1024, "the largest job that TestSimulation runs")

const ranksPerHost = 64

// TestSimulation runs the real launcher, relays, agents and PMI store over links
// in memory. Every frame is encoded and decoded, but for the two that are the
// same for all hosts: those are encoded once, for their size, and then shared.
func TestSimulation(t *testing.T) {
	runtime.MemProfileRate = 16 << 10
	var last figures
	for hosts := *simulatedHosts / 16; hosts <= *simulatedHosts; hosts *= 4 {
		now := simulate(t, hosts)
		t.Logf("%d hosts x %d: %+v", hosts, ranksPerHost, now)
		// Four times the job may cost four times as much, but not sixteen.
		if now.Links > 64 || last.Links > 0 && (now.BytesDown > 6*last.BytesDown || now.BytesUp > 6*last.BytesUp || now.LauncherKiB > 8*last.LauncherKiB) {
			t.Errorf("it grows too fast from %+v", last)
		}
		last = now
	}
}

// figures has the most that crossed any one link.
type figures struct {
	Time                                         time.Duration
	Links, Depth                                 int // the launcher's own, and the longest way
	BytesDown, BytesUp, MessagesDown, MessagesUp int64
	LauncherKiB                                  int64 // all that it allocated, so more than its peak
}

type simulation struct {
	hosts  int
	wrong  atomic.Int64
	shared sync.Map // the size of each shared message
	mu     sync.Mutex
	links  []*simulatedLink
}

func simulate(t *testing.T, hosts int) (f figures) {
	request, err := cmdline.Parse([]string{"--stdin", "none", "--timeout", "10m", "-host", fmt.Sprintf("n[1-%d]:%d", hosts, ranksPerHost), "app"})
	if err != nil {
		t.Fatal(err)
	}
	s := &simulation{hosts: hosts}
	allocated, began := allocatedByLauncher(), time.Now()
	if status := runJob(request, simulatedDialer{s, 1}); status != 0 || s.wrong.Load() > 0 {
		t.Fatalf("the status is %d, with %d wrong replies", status, s.wrong.Load())
	}
	f.Time, f.LauncherKiB = time.Since(began).Round(time.Millisecond), (allocatedByLauncher()-allocated)>>10
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.links {
		f.Depth = max(f.Depth, l.depth)
		if l.depth == 1 {
			f.Links++
		}
		f.BytesDown, f.MessagesDown = max(f.BytesDown, l.bytes.Load()), max(f.MessagesDown, l.messages.Load())
		f.BytesUp, f.MessagesUp = max(f.BytesUp, l.back.bytes.Load()), max(f.MessagesUp, l.back.messages.Load())
	}
	return f
}

// allocatedByLauncher tells the launcher's memory from the hosts' by call stack.
func allocatedByLauncher() (total int64) {
	runtime.GC()
	runtime.GC()
	records := make([]runtime.MemProfileRecord, 1<<15)
	n, _ := runtime.MemProfile(records, true)
	for _, record := range records[:n] {
		frames := runtime.CallersFrames(record.Stack())
		for frame, more := frames.Next(); more && record.AllocObjects > 0; frame, more = frames.Next() {
			if strings.Contains(frame.Function, "launcher.runJob") || strings.Contains(frame.Function, "launcherLink") {
				size := float64(record.AllocBytes) / float64(record.AllocObjects)
				total += int64(float64(record.AllocBytes) / (1 - math.Exp(-size/float64(runtime.MemProfileRate)))) // undo the sampling
				break
			}
		}
	}
	return total
}

type simulatedDialer struct {
	*simulation
	depth int
}

func (simulatedDialer) Prepare(context.Context, []*wire.Target) {}
func (simulatedDialer) Delegate(*wire.Target) bool              { return true }
func (simulatedDialer) IsLocal(wire.Target) bool                { return false }
func (simulatedDialer) Suspend() func()                         { return func() {} }
func (simulatedDialer) Wait()                                   {}
func (simulatedDialer) RunsPrograms() bool                      { return true } // so that its goroutines are ended

func (d simulatedDialer) Dial(context.Context, wire.Target) (wire.Link, error) {
	down := &simulatedLink{simulation: d.simulation, depth: d.depth, in: wire.NewQueue[wire.Frame]()}
	up := &simulatedLink{simulation: d.simulation, in: wire.NewQueue[wire.Frame](), back: down}
	down.back = up
	d.mu.Lock()
	d.links = append(d.links, down)
	d.mu.Unlock()
	go func() {
		relay := fleet.NewRelay(up, func(wire.Access) fleet.Dialer { return simulatedDialer{d.simulation, d.depth + 1} })
		agent.Serve(relay, agent.Options{Remote: true, StandIn: d.standIn})
		relay.Close()
	}()
	if d.depth == 1 {
		return launcherLink{down}, nil
	}
	return down, nil
}

type simulatedLink struct {
	*simulation
	back            *simulatedLink
	in              *wire.Queue[wire.Frame]
	depth           int
	bytes, messages atomic.Int64
}

// launcherLink only shows in call stacks.
type launcherLink struct{ *simulatedLink }

func (l launcherLink) Receive() (wire.Frame, error) { return l.simulatedLink.Receive() }

func encode(f wire.Frame) []byte {
	var buffer bytes.Buffer
	w := bufio.NewWriterSize(&buffer, 16)
	_, _ = wire.WriteFrame(w, f), w.Flush()
	return buffer.Bytes()
}

func isShared(m wire.Message) bool {
	pmi, isPMI := m.(*wire.PMI)
	_, isWorld := m.(*wire.World)
	return isWorld || isPMI && pmi.Release != nil
}

func (l *simulatedLink) Send(f wire.Frame) {
	l.messages.Add(1)
	if isShared(f.Message) {
		size, _ := l.shared.LoadOrStore(f.Message, sync.OnceValue(func() int { return len(encode(wire.Frame{Message: f.Message})) }))
		l.bytes.Add(int64(size.(func() int)() + 2*len(f.Hosts)))
	} else {
		data := encode(f)
		l.bytes.Add(int64(len(data)))
		f = wire.Frame{Message: &wire.Input{Data: data}}
	}
	l.back.in.Put(f)
}

func (l *simulatedLink) Receive() (wire.Frame, error) {
	f, _, err := l.in.Take()
	if err != nil || isShared(f.Message) {
		return f, err
	}
	return wire.ReadFrame(bytes.NewReader(f.Message.(*wire.Input).Data))
}

func (l *simulatedLink) Close() { l.back.in.Close() }

// standIn is a rank. The first of each host puts 100 bytes, and each then gets
// the next host's.
func (s *simulation) standIn(rank int) io.ReadWriter {
	return &standIn{simulation: s, rank: rank, replies: make(chan string, 1)}
}

type standIn struct {
	*simulation
	rank, step int
	store      string
	replies    chan string
}

func (r *standIn) Write(reply []byte) (int, error) {
	r.replies <- string(reply)
	return len(reply), nil
}

func (r *standIn) Read(request []byte) (int, error) {
	host, reply := r.rank/ranksPerHost, " rc=0"
	next := (host + 1) % r.hosts
	if r.step > 0 {
		reply = strings.TrimSuffix(<-r.replies, "\n")
	}
	if !strings.Contains(reply, " rc=0") || r.step == 5 && !strings.HasSuffix(reply, fmt.Sprintf("=%0100d", next)) {
		r.wrong.Add(1)
	}
	if r.step == 2 {
		r.store = reply[strings.LastIndexByte(reply, '=')+1:]
		if r.rank%ranksPerHost > 0 {
			r.step++
		}
	}
	switch r.step++; r.step {
	case 1:
		return copy(request, "cmd=init pmi_version=1\n"), nil
	case 2:
		return copy(request, "cmd=get_my_kvsname\n"), nil
	case 3:
		return copy(request, fmt.Sprintf("cmd=put kvsname=%s key=%d value=%0100d\n", r.store, host, host)), nil
	case 4:
		return copy(request, "cmd=barrier_in\n"), nil
	case 5:
		return copy(request, fmt.Sprintf("cmd=get kvsname=%s key=%d\n", r.store, next)), nil
	case 6:
		return copy(request, "cmd=finalize\n"), nil
	}
	return 0, io.EOF
}
