package apinfo

import (
	"encoding/binary"
	"fmt"
)

// Encode returns the file's bytes. It holds no profiles or NICs, so it is the
// same on every host.
func (j *Job) Encode() ([]byte, error) {
	format, ok := layoutOf(j.Version)
	if !ok {
		return nil, fmt.Errorf("cannot write apinfo version %d", j.Version)
	}
	counts := [sectionCount]int{commands: len(j.Commands), ranks: len(j.Ranks), nodes: len(j.Nodes)}
	size := format.header
	for section, count := range counts {
		size += count * format.record[section]
	}

	// In the header an int32 and its padding take as much room as a uint64.
	file := appendUint64s(make([]byte, 0, size), j.Version, size)
	offset := format.header
	for section, count := range counts {
		file = appendUint64s(file, format.record[section], offset, count)
		offset += count * format.record[section]
	}
	file = file[:format.header]

	for _, c := range j.Commands {
		file = appendInt32s(file, c.Ranks, c.RanksPerNode, c.CPUsPerRank)
	}
	for _, r := range j.Ranks {
		file = appendInt32s(file, r.LocalRank, r.Command, r.Node)
	}
	for _, n := range j.Nodes {
		var name [nodeNameSize]byte
		copy(name[:nodeNameSize-1], n.Name)
		file = append(appendInt32s(file, n.NID), name[:]...)
	}
	return file, nil
}

func appendUint64s(file []byte, values ...int) []byte {
	for _, v := range values {
		file = binary.LittleEndian.AppendUint64(file, uint64(v))
	}
	return file
}

func appendInt32s(file []byte, values ...int) []byte {
	for _, v := range values {
		file = binary.LittleEndian.AppendUint32(file, uint32(v))
	}
	return file
}
