package wire

// These messages copy files to hosts before a world's ranks start. The World has the Preload. Each
// host with ranks sends Wants until it is Done, and gets an Offer or FileParts for each.

// Preload is the files that a world's hosts are to have.
type Preload struct {
	Programs []*File // by command; nil for one that each host finds itself
	Files    []File  // for the working directory
	// Dir, if not empty, is where the cache goes. Limit is its size.
	Dir   string
	Limit int64
}

// File is a file or a directory to copy.
type File struct {
	Name       string // relative
	Digest     Digest
	Size       int64
	Executable bool
	IsDir      bool
}

// Digest is the SHA-256 of a file's contents.
type Digest [32]byte

// Wants asks for contents, or for an Offer of libraries, or reports progress.
type Wants struct {
	World     int
	Contents  []Digest
	Command   int // that needs the libraries
	Libraries []string
	Taken     int // the cost of FileParts that have been written
	Done      bool
}

// Offer is those of the wanted libraries that the launcher has.
type Offer struct {
	World     int
	Libraries []File
}

// FilePart is the next bytes of a file, or why there will be none.
type FilePart struct {
	World   int
	Digest  Digest
	Left    int64 // the bytes that will follow
	Failure string
	Data    []byte `cbor:"-"`
}

// Cost is how much of the window the message takes.
func (p *FilePart) Cost() int { return len(p.Data) + 4096 }
