// Package bfrops reads and writes PMIx's buffers, in the v3 dialect with
// undescribed buffers, which every libpmix from 3 to 6 speaks.
//
// Integers are big-endian and of fixed width. At the top level of a body each
// item has a count in front; the fields inside an item have none.
package bfrops

import "encoding/binary"

// Type is a PMIx type code.
type Type uint16

// The types that clients send.
const (
	TypeUndefined  Type = 0
	TypeBool       Type = 1
	TypeByte       Type = 2
	TypeString     Type = 3
	TypeSize       Type = 4
	TypePID        Type = 5
	TypeInt        Type = 6
	TypeInt8       Type = 7
	TypeInt16      Type = 8
	TypeInt32      Type = 9
	TypeInt64      Type = 10
	TypeUint       Type = 11
	TypeUint8      Type = 12
	TypeUint16     Type = 13
	TypeUint32     Type = 14
	TypeUint64     Type = 15
	TypeFloat      Type = 16
	TypeDouble     Type = 17
	TypeTimeval    Type = 18
	TypeTime       Type = 19
	TypeStatus     Type = 20
	TypeValue      Type = 21
	TypeProc       Type = 22
	TypeInfo       Type = 24
	TypeBytes      Type = 27
	TypeKeyValue   Type = 28
	TypePersist    Type = 30
	TypePointer    Type = 31
	TypeScope      Type = 32
	TypeRange      Type = 33
	TypeCommand    Type = 34
	TypeDirectives Type = 35
	TypeType       Type = 36
	TypeProcState  Type = 37
	TypeArray      Type = 39
	TypeRank       Type = 40
	TypeCompressed Type = 42
	TypeEnvar      Type = 46
)

// Buffer is encoded bytes. Each method returns the buffer with more appended.
type Buffer []byte

// Value is an encoded value with its type code. Clients' values are kept and
// passed on in this form.
type Value []byte

// Info is a key and its value.
type Info struct {
	Key   string
	Value Value
}

// Proc names a rank.
type Proc struct {
	Namespace string
	Rank      uint32
}

// One starts a single item at the top level.
func (b Buffer) One() Buffer { return b.Uint32(1) }

// Byte appends one byte.
func (b Buffer) Byte(n byte) Buffer { return append(b, n) }

// Uint32 appends a count, a rank or a status.
func (b Buffer) Uint32(n uint32) Buffer { return binary.BigEndian.AppendUint32(b, n) }

// Type appends a type code.
func (b Buffer) Type(t Type) Buffer { return binary.BigEndian.AppendUint16(b, uint16(t)) }

// Size appends a size_t.
func (b Buffer) Size(n uint64) Buffer { return binary.BigEndian.AppendUint64(b.Type(TypeUint64), n) }

// Text appends a string.
func (b Buffer) Text(s string) Buffer { return append(append(b.Uint32(uint32(len(s)+1)), s...), 0) }

// Bytes appends a byte object.
func (b Buffer) Bytes(data []byte) Buffer { return append(b.Size(uint64(len(data))), data...) }

// Proc appends a rank's name.
func (b Buffer) Proc(p Proc) Buffer { return b.Text(p.Namespace).Uint32(p.Rank) }

// List starts a list of n items at the top level.
func (b Buffer) List(n int) Buffer {
	if b = b.One().Size(uint64(n)); n > 0 {
		b = b.Uint32(uint32(n))
	}
	return b
}

// KeyValues appends each info as a key-value item at the top level.
func (b Buffer) KeyValues(infos ...Info) Buffer {
	for _, info := range infos {
		b = append(b.One().Text(info.Key), info.Value...)
	}
	return b
}

// Infos appends a list of infos at the top level.
func (b Buffer) Infos(infos ...Info) Buffer { return b.List(len(infos)).infos(infos) }

func (b Buffer) infos(infos []Info) Buffer {
	for _, info := range infos {
		b = append(b.Text(info.Key).Uint32(0), info.Value...)
	}
	return b
}

func typed(t Type) Buffer { return Buffer{}.Type(t) }

// True returns an info that is a set flag.
func True(key string) Info { return Info{key, Value(typed(TypeBool).Byte(1))} }

// Uint16 returns an info of that type.
func Uint16(key string, n int) Info {
	return Info{key, binary.BigEndian.AppendUint16(typed(TypeUint16), uint16(n))}
}

// Uint32 returns an info of that type.
func Uint32(key string, n int) Info { return Info{key, Value(typed(TypeUint32).Uint32(uint32(n)))} }

// Rank returns an info of that type.
func Rank(key string, n int) Info { return Info{key, Value(typed(TypeRank).Uint32(uint32(n)))} }

// Text returns an info that is a string.
func Text(key, s string) Info { return Info{key, Value(typed(TypeString).Text(s))} }

// Bytes returns an info that is a byte object.
func Bytes(key string, data []byte) Info { return Info{key, Value(typed(TypeBytes).Bytes(data))} }

// ProcInfo returns an info that names a rank.
func ProcInfo(key string, p Proc) Info { return Info{key, Value(typed(TypeProc).Proc(p))} }

// Array returns an info that is an array of infos.
func Array(key string, infos ...Info) Info {
	return Info{key, Value(typed(TypeArray).Type(TypeInfo).Size(uint64(len(infos))).infos(infos))}
}
