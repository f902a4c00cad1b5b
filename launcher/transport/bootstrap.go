package transport

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"
)

// shell runs a script for /bin/sh on a host.
type shell func(ctx context.Context, script string) (*session, error)

// session is a running script. It ends when the context of its shell does.
type session struct {
	stdout *bufio.Reader
	stdin  io.WriteCloser
	stderr *excerpt
	// wait is for after the end of stdout. It returns a shellFailed if the
	// remote shell itself failed.
	wait func() error
}

// shellFailed is a failure to log in, as opposed to one of our script.
type shellFailed struct{ error }

func (e shellFailed) Unwrap() error { return e.error }

// awaitMarker skips whatever start-up files print, and returns the rest of our line.
func (s *session) awaitMarker() (string, error) {
	for {
		line, err := s.stdout.ReadSlice('\n')
		if _, rest, found := strings.Cut(string(line), marker); found && err == nil {
			return strings.TrimSpace(rest), nil
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			s.stdin.Close()
			return "", cmp.Or(s.wait(), error(noAnswer(s.stderr.lastLine())))
		}
	}
}

func (s *session) awaitMarkers(count int) (said []string, err error) {
	said = make([]string, count)
	for i := 0; i < count && err == nil; i++ {
		said[i], err = s.awaitMarker()
	}
	return said, err
}

// noAnswer is a script that ended without its marker, and its last complaint.
type noAnswer string

func (e noAnswer) Error() string { return cmp.Or(string(e), "the remote shell ended without a word") }

// bootstrap starts an agent through a shell, first sending this program if the
// host lacks it. It returns the agent's session and greeting. If the host takes
// too long, it calls cancel.
func (d *Dialer) bootstrap(ctx context.Context, cancel context.CancelCauseFunc, host string, run shell, mode string) (s *session, greeting string, err error) {
	start := func(script startScript) (missing bool) {
		defer d.limit(cancel, "the login did not finish within %v\nhint: a shell start-up file may be waiting for something")()
		if s, err = run(ctx, withOurFileLimit(script(mode))); err == nil {
			greeting, err = s.awaitMarker()
		}
		return errors.As(err, new(noAnswer)) && ctx.Err() == nil
	}
	sent := false
	send := func() {
		d.explain(host, "sending this build of gompiexec")
		sent, err = true, install(ctx, run, 1)
		if err == nil && start(onAnyPlatform) {
			err = fmt.Errorf("the agent does not start: %w", err)
		}
	}
	// Hosts often share their home, so one copy goes first and the others look again.
	if start(onOurPlatform) && start(onAnyPlatform) {
		d.firstCopy.Do(send)
		if !sent && start(onAnyPlatform) {
			send()
		}
	}
	return s, greeting, cmp.Or(context.Cause(ctx), err)
}

// limit cancels with a message unless stop is called within the host timeout.
// Time runs again from the start while the user is at a prompt.
func (d *Dialer) limit(cancel context.CancelCauseFunc, format string) (stop func()) {
	stopped, prompts := make(chan struct{}), d.prompts.Load()
	go func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(d.Timeout):
			}
			if now := d.prompts.Load(); now == prompts && now%2 == 0 {
				cancel(fmt.Errorf(format, d.Timeout))
				return
			}
			prompts = d.prompts.Load()
		}
	}()
	return func() { close(stopped) }
}

// prompt runs one thing at a time that may ask the user for a secret.
func (d *Dialer) prompt(ask func()) {
	d.prompting.Lock()
	defer d.prompting.Unlock()
	d.prompts.Add(1)
	defer d.prompts.Add(1)
	ask()
}

// excerpt keeps the start and the end of a stream of complaints.
type excerpt struct {
	mu   sync.Mutex
	text []byte
	done chan struct{}
}

// newExcerpt reads r to its end, and shows each line to seen, unless that is nil.
func newExcerpt(r io.Reader, seen func(line string)) *excerpt {
	const keep = 4096
	e := &excerpt{done: make(chan struct{})}
	go func() {
		defer close(e.done)
		for in := bufio.NewReaderSize(r, 512); ; {
			line, err := in.ReadSlice('\n')
			e.mu.Lock()
			e.text = append(e.text, line...)
			if len(e.text) > 2*keep {
				e.text = append(e.text[:keep], e.text[len(e.text)-keep/2:]...)
			}
			e.mu.Unlock()
			if seen != nil {
				seen(string(line))
			}
			if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
				return
			}
		}
	}()
	return e
}

// String is for after the process has ended, when its last words are near.
func (e *excerpt) String() string {
	select {
	case <-e.done:
	case <-time.After(100 * time.Millisecond):
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return strings.TrimSpace(strings.ReplaceAll(string(e.text), "\r", ""))
}

func (e *excerpt) lastLine() string {
	text := e.String()
	return text[strings.LastIndexByte(text, '\n')+1:]
}

var errLost = errors.New("the connection was lost, or the agent was killed")

// agentStream is a session as the byte stream of a link.
type agentStream struct {
	ctx context.Context
	*session
}

func (s agentStream) Write(data []byte) (int, error) { return s.stdin.Write(data) }
func (s agentStream) Close() error                   { return s.stdin.Close() }

// Read explains the end of the stream. Before Done, that is a loss.
func (s agentStream) Read(data []byte) (int, error) {
	n, err := s.stdout.Read(data)
	if err == nil {
		return n, nil
	}
	if cause := context.Cause(s.ctx); cause != nil {
		return n, cause
	}
	err = errLost
	for line := range strings.Lines(s.stderr.String()) {
		if hasAnyPrefix(line, "panic:", "fatal error:", "runtime:", "Timeout, server") {
			return n, fmt.Errorf("%w: %s", err, strings.TrimSpace(line))
		}
	}
	return n, err
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}
