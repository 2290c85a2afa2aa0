// Has functions with every kind of Go name.
package main

type Grid struct{ cells int }

//go:noinline
func (grid *Grid) Relax() { grid.cells++ }

//go:noinline
func coldStart(grid *Grid) { grid.cells = 0 }

func main() {
	grid := &Grid{}
	coldStart(grid)
	grid.Relax()
}
