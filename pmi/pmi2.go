package pmi

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// PMI-2 opens with a PMI-1 init line. After that a message is a length in six
// characters, then "cmd=NAME;key=value;...;", where ";;" stands for ";".

const lengthWidth = 6

type pmi2Session struct {
	*Client
	in  *bufio.Reader
	out *replier
}

// fields is a request of PMI-1 or PMI-2, in order: a spawn repeats names for each command.
type fields []Pair

func (r fields) get(key string) string {
	for _, field := range r {
		if field.Key == key {
			return field.Value
		}
	}
	return ""
}

// serve reports whether the rank has started over with a PMI-1 line, as
// MVAPICH does for a second session.
func (s *pmi2Session) serve() (restarted bool) {
	for {
		header, err := s.in.Peek(lengthWidth)
		if err != nil {
			return false
		}
		if strings.HasPrefix(string(header), "cmd=") {
			return true
		}
		length, err := strconv.ParseUint(strings.TrimSpace(string(header)), 10, 20)
		if err != nil {
			s.reply(fields{{"cmd", "error"}}, errMalformed)
			return false // the next message cannot be found
		}
		message := make([]byte, lengthWidth+length)
		if _, err := io.ReadFull(s.in, message); err != nil {
			return false
		}
		request := parseFields(string(message[lengthWidth:]))
		if err := s.answer(request); err != nil {
			s.reply(request, err)
		}
	}
}

// parseFields takes a field with no = as more of the one before it, since
// MVAPICH does not escape.
func parseFields(message string) fields {
	var request fields
	for at, valueAt := 0, 0; at < len(message); {
		end := at
		for end < len(message) && (message[end] != ';' || strings.HasPrefix(message[end:], ";;")) {
			if message[end] == ';' {
				end++
			}
			end++
		}
		if key, _, found := strings.Cut(message[at:end], "="); found {
			request, valueAt = append(request, Pair{Key: key}), at+len(key)+1
		}
		if len(request) > 0 {
			request[len(request)-1].Value = message[valueAt:end]
		}
		at = end + 1
	}
	for i := range request {
		request[i].Value = strings.ReplaceAll(request[i].Value, ";;", ";")
	}
	return request
}

// reply sends the words, which are keys and values in turn.
func (s *pmi2Session) reply(request fields, err error, words ...string) {
	command, thread := request.get("cmd"), request.get("thrid")
	head := []string{"cmd", command[:min(len(command), maxKey)] + "-response"}
	if thread != "" {
		head = append(head, "thrid", thread[:min(len(thread), maxKey)])
	}
	if words = append(head, words...); err != nil {
		words = append(words, "rc", "1", "errmsg", err.Error())
	} else {
		words = append(words, "rc", "0")
	}
	var body strings.Builder
	for ; len(words) > 0; words = words[2:] {
		body.WriteString(words[0] + "=" + strings.ReplaceAll(words[1], ";", ";;") + ";")
	}
	s.out.write(fmt.Appendf(nil, "%*d%s", lengthWidth, body.Len(), &body))
}

func (s *pmi2Session) replyValue(request fields, value string, found bool) {
	if found {
		s.reply(request, nil, "found", "TRUE", "value", value)
	} else {
		s.reply(request, nil, "found", "FALSE")
	}
}

// answer replies, unless it returns an error.
func (s *pmi2Session) answer(request fields) error {
	key, value := request.get("key"), request.get("value")
	switch request.get("cmd") {
	case "fullinit":
		s.fullInit(request)
	case "job-getid":
		s.reply(request, nil, "jobid", s.world.Name)
	case "info-getjobattr":
		value, found := s.get(s.world, key)
		if key == "universeSize" {
			value, found = strconv.Itoa(s.world.Universe), s.world.Universe > 0
		}
		s.replyValue(request, value, found)
	case "kvs-put":
		return s.store(request, key, value, s.put)
	case "info-putnodeattr":
		return s.store(request, key, value, s.putNodeAttr)
	case "kvs-fence":
		return s.fence(s.world.everyone(), false, func(uint64) { s.reply(request, nil) })
	case "kvs-get":
		name := request.get("jobid")
		if name == "" {
			name = s.world.Name
		}
		value, err := s.getFrom(name, key)
		s.replyValue(request, value, err == nil)
	case "info-getnodeattr":
		return s.hold(func() {
			value, found := s.nodeAttr(key, strings.EqualFold(request.get("wait"), "TRUE"))
			s.replyValue(request, value, found)
		})
	case "name-publish":
		return s.ask(request, &Call{Publish: &Publish{Pairs: []Pair{{request.get("name"), request.get("port")}}}})
	case "name-lookup":
		return s.ask(request, &Call{Lookup: &Lookup{Keys: []string{request.get("name")}}})
	case "name-unpublish":
		return s.ask(request, &Call{Unpublish: &Lookup{Keys: []string{request.get("name")}}})
	case "spawn":
		return s.ask(request, &Call{Spawn: request.spawn()})
	case "finalize":
		s.setStage(Finalized)
		s.reply(request, nil)
	case "abort":
		s.abort(request.abortCode(), request.get("msg")+request.get("message"))
	default:
		return errUnknown
	}
	return nil
}

func (s *pmi2Session) fullInit(request fields) {
	if !s.join(s.out.w) {
		return
	}
	words := []string{
		"pmi-version", "2", "pmi-subversion", "0", "rank", strconv.Itoa(s.proc.Rank), "size", strconv.Itoa(s.world.index.Size()),
		"appnum", strconv.Itoa(s.rank.App), "debugged", "FALSE", "pmiverbose", "FALSE",
	}
	if s.world.Parent != nil {
		words = append(words, "spawner-jobid", s.host.world(s.world.Parent.World).Name)
	}
	s.reply(request, nil, words...)
}

func (s *pmi2Session) store(request fields, key, value string, put func(key, value string) error) error {
	err := checkPair(key, value)
	if err == nil {
		err = put(strings.Clone(key), strings.Clone(value))
	}
	if err == nil {
		s.reply(request, nil)
	}
	return err
}

func (s *pmi2Session) ask(request fields, call *Call) error {
	return s.call(call, nil, func(r *Reply) {
		switch {
		case r.Failed && call.Lookup != nil:
			s.reply(request, errNotFound, "found", "FALSE")
		case r.Failed:
			s.reply(request, errFailed)
		case call.Lookup != nil: // libpmi2 reads value, and MPICH port
			s.reply(request, nil, "found", "TRUE", "value", r.Found[0].Value, "port", r.Found[0].Value)
		case call.Spawn != nil:
			child := s.host.world(r.World)
			s.reply(request, nil, "jobid", child.Name, "errcodes", strings.Repeat(",0", child.index.Size())[1:])
		default:
			s.reply(request, nil)
		}
	})
}

func (r fields) spawn() *Spawn {
	spawn, command := &Spawn{}, &SpawnCommand{}
	var key string
	for _, field := range r {
		switch strings.TrimRight(field.Key, "0123456789") {
		case "subcmd":
			spawn.Commands = append(spawn.Commands, SpawnCommand{Args: []string{field.Value}})
			command = &spawn.Commands[len(spawn.Commands)-1]
		case "maxprocs":
			command.Ranks, _ = strconv.Atoi(field.Value)
		case "argv":
			command.Args = append(command.Args, field.Value)
		case "ppkey", "infokey":
			key = field.Value
		case "ppval":
			spawn.Preput = append(spawn.Preput, Pair{key, field.Value})
		case "infoval":
			command.hint(key, field.Value)
		}
	}
	return spawn
}

// abortCode finds MPI_Abort's code, which PMI-2 clients pass only in their
// text: "application called MPI_Abort(MPI_COMM_WORLD, 7) - process 0".
func (r fields) abortCode() int {
	for _, field := range r {
		if _, call, found := strings.Cut(field.Value, "MPI_Abort("); found {
			arguments, _, _ := strings.Cut(call, ")")
			if code, err := strconv.Atoi(arguments[strings.LastIndexByte(arguments, ' ')+1:]); err == nil {
				return code
			}
		}
	}
	if code, err := strconv.Atoi(r.get("exitcode")); err == nil {
		return code
	}
	return 1
}
