package wire

import "sync"

// Bulk output passes through buffers that are used again. Fresh memory for each
// message would keep the collector and the kernel busier than the cipher is.

const (
	bulkSize = 72 << 10 // a full pipe, and the start of a line before it
	// minBulk keeps a little output from holding a large buffer.
	minBulk = bulkSize / 3
)

var bulkBuffers = sync.Pool{New: func() any { return new([bulkSize]byte) }}

// Buffer returns an empty slice with room for n bytes of an Output.
func Buffer(n int) []byte {
	if n < minBulk || n > bulkSize {
		return make([]byte, 0, n)
	}
	return bulkBuffers.Get().(*[bulkSize]byte)[:0]
}

// Recycle is for the last user of the message's data.
func (o *Output) Recycle() {
	if cap(o.Data) == bulkSize {
		bulkBuffers.Put((*[bulkSize]byte)(o.Data[:bulkSize]))
	}
}
