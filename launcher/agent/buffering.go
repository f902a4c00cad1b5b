package agent

import (
	"errors"
	"strings"
	"sync"

	"gompiexec/launcher/process"
	"gompiexec/launcher/wire"
)

// A program whose stdout is a pipe keeps its lines in a buffer, which a crash or a kill
// loses. MPICH and its relatives turn C's buffer off in MPI_Init. These variables do the
// same for Open MPI, Fortran and Python.
const (
	openMPI4Buffering = "OMPI_MCA_ess_base_stream_buffering"
	openMPI5Buffering = "OMPI_MCA_ompi_stream_buffering"
	stdbufOutput      = "_STDBUF_O" // what stdbuf -o sets
)

// limitBuffering changes nothing that the user has set.
func (e environment) limitBuffering(job *wire.Job) error {
	e.setDefault("GFORTRAN_UNBUFFERED_PRECONNECTED", "y")
	e.setDefault("PYTHONUNBUFFERED", "1")
	if !e.hasAny(job, openMPI4Buffering, openMPI5Buffering, stdbufOutput) {
		// Their line buffering would hold back what was printed before MPI_Init, and
		// after that whatever puts prints.
		e[openMPI4Buffering], e[openMPI5Buffering] = "0", "0"
	}
	if !job.Output.LineBuffered || e[stdbufOutput] != "" {
		return nil
	}
	library := stdbufLibrary()
	if library == "" {
		return errors.New("--line-buffer needs stdbuf, of GNU coreutils, which was not found")
	}
	e[stdbufOutput], e["LD_PRELOAD"] = "L", strings.TrimPrefix(e["LD_PRELOAD"]+":"+library, ":")
	return nil
}

// stdbufLibrary asks stdbuf, since each distribution keeps it elsewhere.
var stdbufLibrary = sync.OnceValue(func() string {
	return strings.TrimSpace(string(process.Output("stdbuf", "-oL", "/bin/sh", "-c", `echo "$LD_PRELOAD"`)))
})
