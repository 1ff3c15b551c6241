// A convolution as a gather: each target pixel sums over the source pixels that reach it.
//
// Pixels are grouped by the set of kernel taps that they use. Borders and the phases of a strided
// gradient are then just further groups, and nothing is padded or multiplied by zero.
#pragma once

// Positions along one axis that use the same taps.
struct Group {
  struct Tap {
    Index number, offset;  // offset from the position's source
  };
  // Evenly spaced positions.
  struct Span {
    Index target, source, count, target_step, source_step;
  };
  std::vector<Tap> taps;
  std::vector<Span> spans;

  void add(Index target, Index source) {
    if (!spans.empty()) {
      Span& last = spans.back();
      if (last.count == 1) {
        last.target_step = target - last.target, last.source_step = source - last.source;
      }
      if (target == last.target + last.count * last.target_step &&
          source == last.source + last.count * last.source_step) {
        return void(++last.count);
      }
    }
    spans.push_back({target, source, 1, 1, 0});
  }
};

// source_of(target, tap) is a position, or is outside [0, sources) if the tap reaches none.
template <class SourceOf>
std::vector<Group> group_positions(Index targets, Index sources, Index taps,
                                   const SourceOf& source_of) {
  std::vector<Group> groups;
  std::vector<Group::Tap> used;
  for (Index target = 0; target < targets; ++target) {
    used.clear();
    Index first = 0;
    for (Index tap = 0; tap < taps; ++tap) {
      const Index source = source_of(target, tap);
      if (source < 0 || source >= sources) continue;
      if (used.empty()) first = source;
      used.push_back({tap, source - first});
    }
    // The taps in use are evenly spaced, so the first one and the count identify them.
    std::size_t g = 0;
    for (; g < groups.size(); ++g) {
      const std::vector<Group::Tap>& known = groups[g].taps;
      if (known.size() != used.size()) continue;
      if (used.empty() || known[0].number == used[0].number) break;
    }
    if (g == groups.size()) groups.push_back({used, {}});
    groups[g].add(target, first);
  }
  return groups;
}

struct ImageShape {
  Index height, width, channels;

  Index size() const { return height * width * channels; }
};

class Stencil {
 public:
  // The weights will have a row for each (row tap, column tap, source channel).
  Stencil(ImageShape source, ImageShape target, std::vector<Group> rows, std::vector<Group> columns,
          Index row_taps, Index column_taps)
      : source_(source),
        target_(target),
        taps_(row_taps * column_taps),
        rows_(std::move(rows)),
        columns_(std::move(columns)) {
    for (const Group& row : rows_) {
      for (const Group& column : columns_) runs_.push_back(list_runs(row, column, column_taps));
    }
  }

  // Tasks, each of some images and a band of their target's lines.
  struct Split {
    int threads;
    Index batch, batch_parts, height, bands;

    Index tasks() const { return batch_parts * bands; }
    Range images(Index task) const { return piece(batch, task / bands, batch_parts); }
    Range band(Index task) const { return piece(height, task % bands, bands); }
  };

  ImageShape target() const { return target_; }
  Index taps() const { return taps_; }

  // `work` is that of one target element.
  Split split(Index batch, double work) const {
    // A task's pixels should stay in the cache while each group and panel passes over them.
    constexpr Index kTaskFloats = 32768;
    const int threads = threads_for(double(batch) * target_.size() * (1 + work));
    const Index floats = batch * (source_.size() + target_.size());
    const Index wanted = std::max(pieces_for(threads), round_up(floats / kTaskFloats, threads));
    const Index batch_parts = std::min(batch, wanted);
    const Index bands = std::min(wanted / batch_parts, target_.height);
    return {threads, batch, batch_parts, target_.height, bands};
  }

  // Gives each group of a task's pixels to a make(terms), which takes them as a Product does.
  template <class Target, class Make>
  void sweep(const Split& split, Index task, const float* source, Target* target,
             const Make& make, bool skip_gaps = false) const {
    const Range images = split.images(task), band = split.band(task);
    const std::vector<Run>* runs = runs_.data();
    for (const Group& rows : rows_) {
      for (const Group& columns : columns_) {
        const Terms terms{runs->data(), Index(runs->size()), 1};
        ++runs;
        if (skip_gaps && terms.count == 0) continue;
        auto product = make(terms);
        for (Index image = images.begin; image < images.end; ++image) {
          add_pixels(product, rows, columns, band, source + image * source_.size(),
                     target + image * target_.size());
        }
        product.flush();
      }
    }
  }

  void apply(Index batch, const float* source, Panels weights, Finish finish, float* target) const {
    const Index depth = taps_ * source_.channels;
    const Split tasks = split(batch, kMultiplyAddWork * depth);
    const Index pass_panels = std::max<Index>(1, kPanelBlockFloats / kPanelWidth / (depth + 1));
    const Index passes = divide_up(target_.channels, pass_panels * kPanelWidth);
    // Where a stride leaves gaps, writing them pixel by pixel is several times slower.
    const bool gaps = !finish.bias && finish.activation.kind == Activation::linear &&
                      (has_gaps(rows_) || has_gaps(columns_));
    parallel_tasks(tasks.tasks(), tasks.threads, [&](Index task, int) {
      if (gaps) start_target(tasks, task, finish, target);
      for (Index pass = 0; pass < passes; ++pass) {
        const Range channels = piece(target_.channels, pass, passes, kPanelWidth);
        Finish part = finish;
        if (part.bias) part.bias += channels.begin;
        sweep(tasks, task, source, target + channels.begin,
              [&](Terms terms) { return Product(terms, weights.slice(channels), part); }, gaps);
      }
    });
  }

 private:
  static bool has_gaps(const std::vector<Group>& groups) {
    for (const Group& group : groups) {
      if (group.taps.empty()) return true;
    }
    return false;
  }

  // Gives all of a task's pixels the value of those that no tap reaches.
  void start_target(const Split& split, Index task, Finish finish, float* target) const {
    const Range images = split.images(task), band = split.band(task);
    const Index line = target_.width * target_.channels;
    for (Index image = images.begin; image < images.end; ++image) {
      float* to = target + image * target_.size() + band.begin * line;
      finish.accumulate ? std::copy_n(finish.addend_of(to), band.size() * line, to)
                        : std::fill_n(to, band.size() * line, 0.0f);
    }
  }

  std::vector<Run> list_runs(const Group& row, const Group& column, Index column_taps) const {
    std::vector<Run> runs;
    const Index channels = source_.channels;
    for (const Group::Tap& y : row.taps) {
      for (const Group::Tap& x : column.taps) {
        const Run run{(y.offset * source_.width + x.offset) * channels,
                      (y.number * column_taps + x.number) * channels, channels};
        Run* last = runs.empty() ? nullptr : &runs.back();
        if (last && last->a + last->length == run.a && last->b + last->length == run.b) {
          last->length += channels;
        } else {
          runs.push_back(run);
        }
      }
    }
    return runs;
  }

  template <class Taker, class Target>
  void add_pixels(Taker& product, const Group& rows, const Group& columns, Range band,
                  const float* source, Target* target) const {
    const Index source_step = source_.channels, target_step = target_.channels;
    for (const Group::Span& y : rows.spans) {
      const Index first = divide_up(std::max<Index>(band.begin - y.target, 0), y.target_step);
      for (Index i = first; i < y.count && y.target + i * y.target_step < band.end; ++i) {
        const float* from = source + (y.source + i * y.source_step) * source_.width * source_step;
        Target* to = target + (y.target + i * y.target_step) * target_.width * target_step;
        for (const Group::Span& x : columns.spans) {
          product.add_rows(from + x.source * source_step, x.source_step * source_step,
                           to + x.target * target_step, x.target_step * target_step, x.count);
        }
      }
    }
  }

  ImageShape source_, target_;
  Index taps_;
  std::vector<Group> rows_, columns_;
  std::vector<std::vector<Run>> runs_;  // for each pair of a row group and a column group
};

ImageShape input_shape(const ConvShape& s) { return {s.rows.input, s.columns.input, s.channels}; }
ImageShape output_shape(const ConvShape& s) { return {s.rows.output, s.columns.output, s.filters}; }

std::vector<Group> group_outputs(const Axis& axis) {
  return group_positions(axis.output, axis.input, axis.taps, [&](Index output, Index tap) {
    return output * axis.stride + tap * axis.dilation - axis.pad_before;
  });
}

// Taps are numbered backwards here, so that neighbouring ones read neighbouring outputs.
std::vector<Group> group_inputs(const Axis& axis) {
  return group_positions(axis.input, axis.output, axis.taps, [&](Index input, Index tap) {
    const Index start = input + axis.pad_before - (axis.taps - 1 - tap) * axis.dilation;
    return start % axis.stride == 0 ? start / axis.stride : -1;
  });
}

Stencil forward_stencil(const ConvShape& s) {
  return {input_shape(s),           output_shape(s), group_outputs(s.rows),
          group_outputs(s.columns), s.rows.taps,     s.columns.taps};
}

// From the outputs back to the inputs, with a mirrored kernel.
Stencil adjoint_stencil(const ConvShape& s) {
  return {output_shape(s),         input_shape(s), group_inputs(s.rows),
          group_inputs(s.columns), s.rows.taps,    s.columns.taps};
}
