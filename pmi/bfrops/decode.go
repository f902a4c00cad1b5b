package bfrops

import (
	"errors"
	"strings"
)

// ErrMalformed is the one error of a Decoder.
var ErrMalformed = errors.New("malformed PMIx message")

// Limits that keep a decoded message about as small as its bytes.
const (
	maxDepth = 16
	maxItems = 1 << 16
)

// Decoder reads a body. After an error every read gives a zero value, so a
// caller checks Err once, before it acts.
type Decoder struct {
	rest []byte
	err  error
}

// NewDecoder reads from body, and returns slices of it.
func NewDecoder(body []byte) *Decoder { return &Decoder{rest: body} }

// Err returns the error, if there was one.
func (d *Decoder) Err() error { return d.err }

// More reports whether anything is left.
func (d *Decoder) More() bool { return len(d.rest) > 0 }

// Rest returns what is left.
func (d *Decoder) Rest() []byte { return d.rest }

func (d *Decoder) fail() { d.rest, d.err = nil, ErrMalformed }

// Take reads n raw bytes.
func (d *Decoder) Take(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		d.fail()
		return nil
	}
	taken := d.rest[:n:n]
	d.rest = d.rest[n:]
	return taken
}

func (d *Decoder) number(width uint64) (n uint64) {
	for _, b := range d.Take(width) {
		n = n<<8 | uint64(b)
	}
	return n
}

// One reads the count in front of a single item at the top level.
func (d *Decoder) One() *Decoder {
	if d.Uint32() != 1 {
		d.fail()
	}
	return d
}

// Byte reads one byte.
func (d *Decoder) Byte() byte { return byte(d.number(1)) }

// Uint32 reads a count, a rank or a status.
func (d *Decoder) Uint32() uint32 { return uint32(d.number(4)) }

// Uint64 reads a time.
func (d *Decoder) Uint64() uint64 { return d.number(8) }

func (d *Decoder) typeCode() Type { return Type(d.number(2)) }

// Size reads a size_t or an int, which start with the code of their width.
func (d *Decoder) Size() uint64 {
	width := fixedWidth(d.typeCode())
	if width == 0 || width > 8 {
		d.fail()
	}
	return d.number(width)
}

// Text reads a string.
func (d *Decoder) Text() string {
	text, _, _ := strings.Cut(string(d.Take(uint64(d.Uint32()))), "\x00")
	return text
}

// CText reads a string that only its NUL ends, as in the handshake.
func (d *Decoder) CText() string {
	text, _, _ := strings.Cut(string(d.rest), "\x00")
	d.Take(uint64(len(text)) + 1)
	return text
}

// Bytes reads a byte object.
func (d *Decoder) Bytes() []byte { return d.Take(d.Size()) }

// Proc reads a rank's name.
func (d *Decoder) Proc() Proc { return Proc{d.Text(), d.Uint32()} }

// Info reads an info.
func (d *Decoder) Info() Info {
	key := d.Text()
	d.Uint32() // its flags
	return Info{key, d.Value()}
}

// KeyValue reads a key-value item at the top level.
func (d *Decoder) KeyValue() Info { return Info{d.One().Text(), d.Value()} }

// Value finds the end of a value, and returns it still encoded.
func (d *Decoder) Value() Value {
	start := d.rest
	if d.skip(TypeValue, 0); d.err != nil {
		return nil
	}
	return start[:len(start)-len(d.rest)]
}

// Repeat reads n items.
func Repeat[T string | uint32 | Info | Proc | App](d *Decoder, n uint64, read func() T) []T {
	if n > maxItems {
		d.fail()
	}
	var items []T
	for ; n > 0 && d.err == nil; n-- {
		items = append(items, read())
	}
	return items
}

// List reads a list at the top level.
func List[T uint32 | Info | Proc | App](d *Decoder, read func() T) []T {
	n := d.One().Size()
	if n > 0 && uint64(d.Uint32()) != n {
		d.fail()
	}
	return Repeat(d, n, read)
}

// Infos reads a list of infos at the top level.
func (d *Decoder) Infos() Infos { return List(d, d.Info) }

// Procs reads a list of ranks' names at the top level.
func (d *Decoder) Procs() []Proc { return List(d, d.Proc) }

// App is one program of a spawn.
type App struct {
	Command string
	Args    []string
	Env     []string
	Dir     string
	Ranks   int
	Infos   Infos
}

// App reads one program of a spawn.
func (d *Decoder) App() App {
	return App{
		Command: d.Text(),
		Args:    Repeat(d, d.Size(), d.Text),
		Env:     Repeat(d, uint64(d.Uint32()), d.Text),
		Dir:     d.Text(),
		Ranks:   int(int32(d.Size())),
		Infos:   Repeat(d, d.Size(), d.Info),
	}
}

func fixedWidth(t Type) uint64 {
	switch t {
	case TypeBool, TypeByte, TypeInt8, TypeUint8, TypePersist, TypePointer, TypeScope, TypeRange, TypeCommand, TypeProcState:
		return 1
	case TypeInt16, TypeUint16, TypeType:
		return 2
	case TypeInt32, TypeUint32, TypeStatus, TypeDirectives, TypeRank:
		return 4
	case TypeInt64, TypeUint64, TypeTime:
		return 8
	case TypeTimeval:
		return 16
	default:
		return 0
	}
}

func isSized(t Type) bool { return t == TypeSize || t == TypePID || t == TypeInt || t == TypeUint }

func (d *Decoder) skip(t Type, depth int) {
	if depth > maxDepth {
		d.fail()
		return
	}
	switch t {
	case TypeUndefined:
	case TypeSize, TypePID, TypeInt, TypeUint:
		d.Size()
	case TypeString, TypeFloat, TypeDouble:
		d.Take(uint64(d.Uint32()))
	case TypeBytes, TypeCompressed:
		d.Bytes()
	case TypeProc:
		d.Proc()
	case TypeEnvar:
		_, _, _ = d.Text(), d.Text(), d.Byte()
	case TypeValue:
		d.skip(d.typeCode(), depth+1)
	case TypeInfo, TypeKeyValue:
		if d.Text(); t == TypeInfo {
			d.Uint32()
		}
		d.skip(TypeValue, depth)
	case TypeArray:
		element, n := d.typeCode(), d.Size()
		if n > 0 && isSized(element) { // one width serves the whole array
			element = d.typeCode()
		}
		for ; n > 0 && element != TypeUndefined && d.err == nil; n-- {
			d.skip(element, depth+1)
		}
	default:
		if fixedWidth(t) == 0 {
			d.fail()
		}
		d.Take(fixedWidth(t))
	}
}

// Infos is a list of options.
type Infos []Info

func (infos Infos) find(key string) (Value, bool) {
	for _, info := range infos {
		if info.Key == key {
			return info.Value, true
		}
	}
	return nil, false
}

// Has reports whether the key is there.
func (infos Infos) Has(key string) bool {
	_, found := infos.find(key)
	return found
}

// Flag reports whether an option is on. One without a value is.
func (infos Infos) Flag(key string) bool {
	value, found := infos.find(key)
	return found && (len(value) == 2 || infos.Number(key) != 0)
}

// Number returns an option of any integer type, or 0.
func (infos Infos) Number(key string) uint64 {
	value, _ := infos.find(key)
	d := NewDecoder(value)
	t := d.typeCode()
	if isSized(t) {
		return d.Size()
	}
	return d.number(min(8, fixedWidth(t)))
}

// Text returns an option that is a string, or "".
func (infos Infos) Text(key string) string {
	value, _ := infos.find(key)
	return value.Text()
}

// Text returns the value if it is a string, or "".
func (v Value) Text() string {
	if d := NewDecoder(v); d.typeCode() == TypeString {
		return d.Text()
	}
	return ""
}

// Envar returns the value as NAME=VALUE if it is a variable, or "".
func (v Value) Envar() string {
	if d := NewDecoder(v); d.typeCode() == TypeEnvar {
		return d.Text() + "=" + d.Text()
	}
	return ""
}
