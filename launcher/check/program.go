package check

import (
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/loader"
	"gompiexec/launcher/wire"
)

// Program looks at an executable file as a rank would run it. IsOnPath tells if a program would be found.
func Program(word, path, dir string, env []string, isOnPath func(name string) bool) wire.ProgramFacts {
	facts := wire.ProgramFacts{Word: word, Path: path, Checksum: checksum(path)}
	p, err := loader.Read(path)
	switch interpreter := p.Interpreter; {
	case err != nil && !os.IsPermission(err): // one may be allowed to run it, and not to read it
		facts.Failure = "cannot be executed: " + err.Error()
	case !p.IsNative():
		facts.Failure = fmt.Sprintf("is built for %s, and the host is %s\nhint: give each kind of host its own program, with -arch",
			strings.ToLower(strings.TrimPrefix(p.Machine.String(), "EM_")), runtime.GOARCH)
	case len(interpreter) == 0:
	case strings.HasSuffix(interpreter[len(interpreter)-1], "\r"):
		facts.Failure = "has Windows line endings\nhint: convert it with dos2unix"
	case filepath.IsAbs(interpreter[0]) && unix.Access(interpreter[0], unix.X_OK) != nil:
		facts.Failure = "needs the interpreter " + interpreter[0] + ", which is missing"
	case filepath.Base(interpreter[0]) == "env" && len(interpreter) == 2 && !isOnPath(interpreter[1]):
		facts.Failure = "needs the interpreter " + interpreter[1] + ", which is not on the PATH"
	default:
		libraries := loader.List(path, dir, env)
		facts.Failure, facts.MPI = libraries.Failure(), libraries.MPI()
		facts.MPIChecksum = checksum(facts.MPI)
	}
	return facts
}

// checksum is to tell accidents apart, quickly.
func checksum(path string) uint64 {
	file, err := os.Open(path)
	if err != nil {
		return 0
	}
	defer file.Close()
	sum := crc32.NewIEEE()
	size, _ := io.Copy(sum, file)
	return uint64(size)<<32 | uint64(sum.Sum32())
}
