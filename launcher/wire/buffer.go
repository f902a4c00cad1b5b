package wire

import "sync"

// Bulk data passes through buffers that are used again. Fresh memory for each
// message would keep the collector and the kernel busier than the cipher is.

// How much is read at a time, from an ordinary pipe and from a busy one.
const (
	Chunk     = 64 << 10
	WideChunk = 256 << 10
	// LineStart is the room before a chunk for the start of its first line.
	LineStart = 8 << 10
)

var buffers = [...]struct {
	size int
	sync.Pool
}{{size: LineStart + Chunk}, {size: LineStart + WideChunk}}

// Buffer returns an empty slice with room for n bytes of a stream. A little data
// gets no large buffer, which it could hold for long.
func Buffer(n int) []byte {
	for i := range buffers {
		if pool := &buffers[i]; n > pool.size/4 && n <= pool.size {
			if used, ok := pool.Get().(*[]byte); ok {
				return *used
			}
			return make([]byte, 0, pool.size)
		}
	}
	return make([]byte, 0, n)
}

// Recycle is for the last user of a stream's data.
func Recycle(data []byte) {
	for i := range buffers {
		if cap(data) == buffers[i].size {
			buffers[i].Put(new(data[:0]))
		}
	}
}
