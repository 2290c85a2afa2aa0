//! Has functions with every kind of Rust name.

use std::hint::black_box;

struct Grid(u32);

trait Solver {
    fn relax(&self);
}

impl Solver for Grid {
    #[inline(never)]
    fn relax(&self) {
        black_box(self.0 + 1);
    }
}

impl Grid {
    #[inline(never)]
    fn sweep(&self) {
        black_box(self.0 + 2);
    }
}

#[inline(never)]
fn generic<T>(value: T) {
    black_box(value);
}

fn main() {
    let grid = black_box(Grid(1));
    grid.relax();
    grid.sweep();
    generic(grid);
}
