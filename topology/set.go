package topology

import (
	"fmt"
	"iter"
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// MaxIndex bounds the members of a Set. Linux itself stops at 8,192 CPUs.
const MaxIndex = 1<<16 - 1

// Set is a set of CPU or NUMA node numbers. The zero value is empty. Only Add
// changes a set, so sets may be shared.
type Set []uint64

// NewSet returns the set of the given numbers.
func NewSet(members ...int) Set {
	var s Set
	for _, n := range members {
		s.Add(n)
	}
	return s
}

// Add puts n into the set.
func (s *Set) Add(n int) {
	if missing := n/64 + 1 - len(*s); missing > 0 {
		*s = append(*s, make(Set, missing)...)
	}
	(*s)[n/64] |= 1 << (n % 64)
}

// Has reports whether n is a member.
func (s Set) Has(n int) bool { return n/64 < len(s) && s[n/64]&(1<<(n%64)) != 0 }

// Len counts the members.
func (s Set) Len() int {
	n := 0
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

// Empty reports whether the set has no member.
func (s Set) Empty() bool { return len(s) == 0 }

// All yields the members in rising order.
func (s Set) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range s {
			for ; word != 0; word &= word - 1 {
				if !yield(i*64 + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}

// First returns the lowest member, or -1.
func (s Set) First() int {
	for n := range s.All() {
		return n
	}
	return -1
}

// Equal reports whether the sets have the same members.
func (s Set) Equal(t Set) bool { return slices.Equal(s, t) }

// Meets reports whether the sets share a member.
func (s Set) Meets(t Set) bool {
	for i := range min(len(s), len(t)) {
		if s[i]&t[i] != 0 {
			return true
		}
	}
	return false
}

// And returns the members of both sets.
func (s Set) And(t Set) Set { return s.combine(t, func(a, b uint64) uint64 { return a & b }) }

// Or returns the members of either set.
func (s Set) Or(t Set) Set { return s.combine(t, func(a, b uint64) uint64 { return a | b }) }

// Without returns the members of s that t lacks.
func (s Set) Without(t Set) Set { return s.combine(t, func(a, b uint64) uint64 { return a &^ b }) }

// combine never leaves a zero word at the end, which Empty and Equal rely on.
func (s Set) combine(t Set, op func(a, b uint64) uint64) Set {
	result := make(Set, max(len(s), len(t)))
	copy(result, s)
	for i := range result {
		var word uint64
		if i < len(t) {
			word = t[i]
		}
		result[i] = op(result[i], word)
	}
	for len(result) > 0 && result[len(result)-1] == 0 {
		result = result[:len(result)-1]
	}
	return result
}

// String gives the set as a Linux CPU list, such as 0-3,8.
func (s Set) String() string { return FormatList(slices.Collect(s.All())) }

// FormatList writes numbers in their order, folding each rising run.
func FormatList(numbers []int) string {
	var text []byte
	for i := 0; i < len(numbers); i++ {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, int64(numbers[i]), 10)
		first := i
		for i+1 < len(numbers) && numbers[i+1] == numbers[i]+1 {
			i++
		}
		if i > first {
			text = strconv.AppendInt(append(text, '-'), int64(numbers[i]), 10)
		}
	}
	return string(text)
}

// ParseNumbers reads a list such as 8,0-3 in its order. No number may exceed
// limit, nor may their count.
func ParseNumbers(list string, limit int) ([]int, error) {
	var numbers []int
	for span := range strings.SplitSeq(list, ",") {
		low, high, isSpan := strings.Cut(span, "-")
		if !isSpan {
			high = low
		}
		first, errLow := strconv.ParseUint(strings.TrimSpace(low), 10, 31)
		last, errHigh := strconv.ParseUint(strings.TrimSpace(high), 10, 31)
		if errLow != nil || errHigh != nil || last < first {
			return nil, fmt.Errorf("%q is not a list of numbers like 0-3,8", list)
		}
		if int(last) > limit || len(numbers)+int(last-first) > limit {
			return nil, fmt.Errorf("the list %q goes beyond %d", list, limit)
		}
		for n := int(first); n <= int(last); n++ {
			numbers = append(numbers, n)
		}
	}
	return numbers, nil
}

// ParseList reads a Linux CPU list, such as 0-3,8.
func ParseList(list string) (Set, error) {
	numbers, err := ParseNumbers(list, MaxIndex)
	return NewSet(numbers...), err
}

// ParseMask reads a hexadecimal mask, with or without 0x and sysfs's commas.
func ParseMask(mask string) (Set, error) {
	hex := strings.ReplaceAll(strings.TrimPrefix(strings.ToLower(mask), "0x"), ",", "")
	var s Set
	for i := range len(hex) {
		digit := strings.IndexByte("0123456789abcdef", hex[len(hex)-1-i])
		if digit < 0 || 4*i > MaxIndex {
			return nil, fmt.Errorf("%q is not a hexadecimal CPU mask", mask)
		}
		for ; digit != 0; digit &= digit - 1 {
			s.Add(4*i + bits.TrailingZeros(uint(digit)))
		}
	}
	return s, nil
}
