package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"reflect"
	"slices"
	"sync"

	"github.com/fxamacker/cbor/v2"
)

// A frame is a kind in one byte, the lengths of three parts in four bytes each,
// and the parts: the job and hosts, the message in CBOR, and any bytes of a stream.

// Message is a pointer to one of the types that kinds lists.
type Message interface{ message() }

// kinds numbers the messages.
var kinds = [...]Message{
	(*Output)(nil), (*OutputTaken)(nil), (*Input)(nil), (*InputTaken)(nil), (*PMI)(nil),
	(*Hello)(nil), (*Survey)(nil), (*Hardware)(nil), (*Job)(nil), (*World)(nil), (*Started)(nil), (*Failed)(nil),
	(*Exited)(nil), (*Signal)(nil), (*Suspended)(nil), (*Ping)(nil), (*Finish)(nil), (*Done)(nil),
	(*Bindings)(nil), (*Adopt)(nil), (*Lost)(nil), (*AskIdle)(nil), (*Idle)(nil), (*Query)(nil), (*Usage)(nil),
	(*Open)(nil), (*Hangup)(nil), (*Bypass)(nil), (*Moved)(nil),
	(*Disconnected)(nil), (*AskLastWords)(nil), (*LastWords)(nil), (*Remains)(nil), (*Cancel)(nil), (*Retire)(nil),
	(*Resumable)(nil), (*Acknowledged)(nil), (*Resume)(nil), (*Abandoned)(nil), (*LastStack)(nil), (*TerminalSize)(nil),
	(*Wants)(nil), (*Offer)(nil), (*FilePart)(nil), (*Inspect)(nil), (*Facts)(nil), (*Probe)(nil), (*Probed)(nil), (*AskLibraries)(nil), (*Sweep)(nil),
}

func (*Output) message()       {}
func (*OutputTaken) message()  {}
func (*Input) message()        {}
func (*InputTaken) message()   {}
func (*PMI) message()          {}
func (*Hello) message()        {}
func (*Survey) message()       {}
func (*Hardware) message()     {}
func (*Job) message()          {}
func (*World) message()        {}
func (*Started) message()      {}
func (*Failed) message()       {}
func (*Exited) message()       {}
func (*Signal) message()       {}
func (*Suspended) message()    {}
func (*Ping) message()         {}
func (*Finish) message()       {}
func (*Done) message()         {}
func (*Bindings) message()     {}
func (*Adopt) message()        {}
func (*Lost) message()         {}
func (*AskIdle) message()      {}
func (*Idle) message()         {}
func (*Query) message()        {}
func (*Usage) message()        {}
func (*Open) message()         {}
func (*Hangup) message()       {}
func (*Bypass) message()       {}
func (*Moved) message()        {}
func (*Disconnected) message() {}
func (*AskLastWords) message() {}
func (*LastWords) message()    {}
func (*Remains) message()      {}
func (*Cancel) message()       {}
func (*Retire) message()       {}
func (*Resumable) message()    {}
func (*Acknowledged) message() {}
func (*Resume) message()       {}
func (*Abandoned) message()    {}
func (*LastStack) message()    {}
func (*TerminalSize) message() {}
func (*Wants) message()        {}
func (*Offer) message()        {}
func (*FilePart) message()     {}
func (*Inspect) message()      {}
func (*Facts) message()        {}
func (*Probe) message()        {}
func (*Probed) message()       {}
func (*AskLibraries) message() {}
func (*Sweep) message()        {}

// Frame is a message with its hosts: going down, those that it is for, and
// going up, those that it is from.
type Frame struct {
	Job     int // on a link that a Mux shares; in the launcher, the attempt
	Hosts   []HostID
	Message Message
}

const (
	headerSize  = 13
	maxPartSize = 1 << 29 // four bytes of text, as from a shell's start-up file, read as more than this
)

var errGarbled = errors.New("the connection carries something other than our messages")

// Arguments and variables need not be UTF-8, so strings travel as bytes.
var (
	encoding = sync.OnceValue(func() cbor.EncMode {
		mode, _ := cbor.EncOptions{String: cbor.StringToByteString}.EncMode()
		return mode
	})
	decoding = sync.OnceValue(func() cbor.DecMode {
		mode, _ := cbor.DecOptions{
			ByteStringToString: cbor.ByteStringToStringAllowed, MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32,
		}.DecMode()
		return mode
	})
)

// StreamBytes returns how much input or output the frame carries.
func (f Frame) StreamBytes() int { return len(*streamData(f.Message)) }

// streamData points to the bytes that a message carries outside its CBOR.
func streamData(m Message) *[]byte {
	switch m := m.(type) {
	case *Output:
		return &m.Data
	case *Input:
		return &m.Data
	case *FilePart:
		return &m.Data
	}
	return new([]byte)
}

// WriteFrame encodes a frame, and is the last user of any output in it.
func WriteFrame(w *bufio.Writer, f Frame) error {
	kind := slices.IndexFunc(kinds[:], func(k Message) bool { return reflect.TypeOf(k) == reflect.TypeOf(f.Message) })
	body, err := encoding().Marshal(f.Message)
	if err != nil {
		return err
	}
	hosts := binary.AppendUvarint(nil, uint64(f.Job))
	for _, host := range f.Hosts {
		hosts = binary.AppendUvarint(hosts, uint64(host))
	}
	header, parts := []byte{byte(kind)}, [][]byte{hosts, body, *streamData(f.Message)}
	for _, part := range parts {
		header = binary.BigEndian.AppendUint32(header, uint32(len(part)))
	}
	for _, part := range append([][]byte{header}, parts...) {
		if _, err := w.Write(part); err != nil {
			return err
		}
	}
	if output, ok := f.Message.(*Output); ok {
		Recycle(output.Data)
	}
	return nil
}

// ReadFrame decodes a frame.
func ReadFrame(r io.Reader) (f Frame, err error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return f, err
	}
	if int(header[0]) >= len(kinds) {
		return f, errGarbled
	}
	var parts [3][]byte
	for i := range parts {
		size := binary.BigEndian.Uint32(header[1+4*i:])
		if size > maxPartSize {
			return f, errGarbled
		}
		parts[i] = Buffer(int(size))[:size]
		if _, err := io.ReadFull(r, parts[i]); err != nil {
			return f, err
		}
	}
	for hosts := parts[0]; len(hosts) > 0; {
		host, n := binary.Uvarint(hosts)
		if n <= 0 {
			return f, errGarbled
		}
		f.Hosts, hosts = append(f.Hosts, HostID(host)), hosts[n:]
	}
	if len(f.Hosts) == 0 {
		return f, errGarbled
	}
	f.Job, f.Hosts = int(f.Hosts[0]), f.Hosts[1:]
	f.Message = reflect.New(reflect.TypeOf(kinds[header[0]]).Elem()).Interface().(Message)
	if decoding().Unmarshal(parts[1], f.Message) != nil {
		return f, errGarbled
	}
	*streamData(f.Message) = parts[2]
	return f, nil
}
