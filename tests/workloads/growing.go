// Recurses until the runtime has moved its stack many times, which a return probe would not survive.
package main

import "fmt"

//go:noinline
func descend(depth int) int {
	var room [64]int
	room[depth%64] = depth
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + room[depth%64]
}

func main() {
	fmt.Println(descend(2000))
}
