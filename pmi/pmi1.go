package pmi

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// PMI-1 is one line for each message: key=value words, cmd first, with nothing
// escaped. Every request but abort gets one reply, and a good reply must say
// rc=0, or MPICH 4 and Intel MPI give up.

const (
	maxKVSName = 256
	maxKey     = 64
	// maxValue lets MPICH 5 put its 4 KiB address, in hex, as one key. It must
	// be even, as MPICH's writer and reader round it differently.
	maxValue = 16 << 10
	maxLine  = maxValue + 1024
)

var (
	errTooLong   = errors.New("too_long")
	errMalformed = errors.New("malformed_request")
	errUnknown   = errors.New("unknown_command")
	errNotFound  = errors.New("not_found")
	errFailed    = errors.New("failed")
)

// Serve answers PMI-1 or PMI-2, as the rank chooses, until the socket ends. It
// closes the socket, and does not block.
func (c *Client) Serve(socket Socket) *Conn {
	conn := newConn(socket)
	go func() {
		defer conn.finish()
		c.Converse(socket)
	}()
	return conn
}

type pmi1Session struct {
	*Client
	in    *bufio.Reader
	out   *replier
	spawn spawnRequest
}

// Converse is Serve for any stream. It returns when the stream ends.
func (c *Client) Converse(stream io.ReadWriter) {
	s := pmi1Session{Client: c, in: bufio.NewReaderSize(stream, 512), out: &replier{w: stream}}
	for {
		line, err := s.readLine()
		if err != nil {
			return
		}
		request := parseWords(line)
		switch command := request.get("cmd"); {
		case line == "":
		case command == "abort":
			// No reply, and no more parsing: MVAPICH's text runs over many lines.
			code, err := strconv.Atoi(request.get("exitcode"))
			if err != nil {
				code = 1
			}
			_, text, _ := strings.Cut(line, " message=")
			rest, _ := s.in.Peek(s.in.Buffered())
			c.abort(code, text+"\n"+string(rest))
			_, _ = io.Copy(io.Discard, s.in)
			return
		case command == "init" && request.get("pmi_version") == "2":
			s.reply("response_to_init", "pmi_version=2 pmi_subversion=0", nil)
			if !(&pmi2Session{c, s.in, s.out}).serve() {
				return
			}
		case line == "mcmd=spawn":
			s.readSpawn()
		default:
			s.answer(command, request)
		}
	}
}

// readLine refuses a line as soon as it is too long, and then skips the rest.
func (s *pmi1Session) readLine() (string, error) {
	var line []byte
	for skipping := false; ; {
		part, err := s.in.ReadSlice('\n')
		if err == nil && line == nil && !skipping {
			return string(part[:len(part)-1]), nil
		}
		if !skipping {
			if line = append(line, part...); len(line) > maxLine {
				s.reply("error", "", errTooLong)
				line, skipping = nil, true
			}
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return strings.TrimSuffix(string(line), "\n"), err
		}
	}
}

// parseWords reads key=value words. A word with no = continues the value before
// it: clients send the service name "a b" as service=a b.
func parseWords(line string) fields {
	words := make(fields, 0, 4)
	for at, start := 0, 0; at <= len(line); {
		word, _, _ := strings.Cut(line[at:], " ")
		if equals := strings.IndexByte(word, '='); equals >= 0 {
			words, start = append(words, Pair{Key: word[:equals]}), at+equals+1
		}
		if len(words) > 0 && word != "" {
			words[len(words)-1].Value = line[start : at+len(word)]
		}
		at += len(word) + 1
	}
	return words
}

func (s *pmi1Session) reply(command, words string, err error) {
	if err != nil {
		s.out.write(fmt.Appendf(nil, "cmd=%s rc=-1 msg=%s\n", command, err))
		return
	}
	if words == "" {
		s.out.write([]byte("cmd=" + command + " rc=0\n"))
	} else {
		s.out.write([]byte("cmd=" + command + " rc=0 " + words + "\n"))
	}
}

func (s *pmi1Session) answer(command string, request fields) {
	switch command {
	case "init":
		if request.get("pmi_version") != "1" {
			s.reply("response_to_init", "", errMalformed)
			return
		}
		if s.join(s.out.w) {
			// Subversion 2 would invite group barriers.
			s.reply("response_to_init", "pmi_version=1 pmi_subversion=1", nil)
		}
	case "get_maxes":
		s.reply("maxes", fmt.Sprintf("kvsname_max=%d keylen_max=%d vallen_max=%d", maxKVSName, maxKey, maxValue), nil)
	case "get_appnum":
		s.reply("appnum", "appnum="+strconv.Itoa(s.rank.App), nil)
	case "get_my_kvsname":
		s.reply("my_kvsname", "kvsname="+s.world.Name, nil)
	case "get_universe_size":
		s.reply("universe_size", "size="+strconv.Itoa(s.world.Universe), nil)
	case "put":
		value, given := request.get("value"), slices.ContainsFunc(request, func(p Pair) bool { return p.Key == "value" })
		err := checkPair(request.get("key"), value)
		if !given || request.get("kvsname") != s.world.Name {
			err = errMalformed
		} else if err == nil {
			err = s.put(strings.Clone(request.get("key")), value)
		}
		s.reply("put_result", "", err)
	case "get":
		value, err := s.getFrom(request.get("kvsname"), request.get("key"))
		s.reply("get_result", "value="+value, err)
	case "barrier_in":
		if err := s.fence(s.world.everyone(), false, func(uint64) { s.reply("barrier_out", "", nil) }); err != nil {
			s.reply("barrier_out", "", err)
		}
	case "publish_name":
		s.ask("publish_result", &Call{Publish: &Publish{Pairs: []Pair{{request.get("service"), request.get("port")}}}})
	case "lookup_name":
		s.ask("lookup_result", &Call{Lookup: &Lookup{Keys: []string{request.get("service")}}})
	case "unpublish_name":
		s.ask("unpublish_result", &Call{Unpublish: &Lookup{Keys: []string{request.get("service")}}})
	case "finalize":
		s.setStage(Finalized)
		s.reply("finalize_ack", "", nil)
	default:
		s.reply("error", "", errUnknown)
	}
}

func (s *pmi1Session) ask(result string, call *Call) {
	err := s.call(call, nil, func(r *Reply) {
		switch {
		case r.Failed && call.Lookup != nil:
			s.reply(result, "", errNotFound)
		case r.Failed:
			s.reply(result, "", errFailed)
		case len(r.Found) > 0:
			s.reply(result, "port="+r.Found[0].Value, nil)
		default:
			s.reply(result, "", nil)
		}
	})
	if err != nil {
		s.reply(result, "", err)
	}
}

// join records a PMI-1 or PMI-2 init that came on a stream, and reports whether to answer.
func (c *Client) join(stream io.Writer) bool {
	c.world.joined.Do(func() {
		c.host.config.Joined()
		c.host.noteSharedMemory(c.world)
	})
	if socket, ok := stream.(interface{ Sender() int }); ok {
		return c.admit(socket.Sender())
	}
	return c.admit(0)
}

func (c *Client) getFrom(kvsName, key string) (string, error) {
	if w := c.host.worldNamed(kvsName); w != nil {
		if value, found := c.get(w, key); found {
			return value, nil
		}
	}
	return "", errNotFound
}

func checkPair(key, value string) error {
	switch {
	case key == "":
		return errMalformed
	case len(key) > maxKey || len(value) > maxValue:
		return errTooLong
	}
	return nil
}
