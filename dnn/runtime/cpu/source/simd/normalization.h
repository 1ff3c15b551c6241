// Batch normalisation.
#pragma once

// One pass, and no cancellation when the mean is large: a block sums deviations from its own first
// line, and those sums are moved, in double precision, to deviations from the table's first row.
void moments(Table table, const float* x, float* mean, float* variance) {
  if (table.rows == 0) {
    std::fill_n(mean, table.channels, std::numeric_limits<float>::quiet_NaN());
    std::fill_n(variance, table.channels, std::numeric_limits<float>::quiet_NaN());
    return;
  }
  const Lines lines(table);
  const Buffer pivots(lines.width);
  lines.spread(pivots.data(), [&](Index c) { return x[c]; });
  const ChannelSums sums(lines, [&](Range range, SumPair<float> block, SumPair<double> totals) {
    const float* origin = x + range.begin * lines.width;
    lines.add_each(range, block.first, block.second, [=](Index i, Index j, auto lanes) {
      const Vector deviation = load(x + i, lanes) - load(origin + j, lanes);
      return VectorPair{deviation, deviation * deviation};
    });
    const Index used = lines.length(range.begin), last = lines.length(range.end - 1);
    const double rows = double(range.size());
    const auto move = [=, pivot = pivots.data()](Range positions, double count) {
      for (Index j = positions.begin; j < positions.end; ++j) {
        const double shift = double(origin[j]) - pivot[j], sum = block.first[j];
        totals.first[j] += sum + count * shift;
        totals.second[j] += block.second[j] + shift * (2.0 * sum + count * shift);
      }
    };
    move({0, last}, rows);
    move({last, used}, rows - 1);
  });
  for (Index c = 0; c < table.channels; ++c) {
    const double shift = sums.first(c) / table.rows;
    const double spread = sums.second(c) / table.rows - shift * shift;
    mean[c] = float(x[c] + shift);
    variance[c] = float(spread < 0 ? 0 : spread);
  }
}

double inverse_deviation(const Normalization& n, Index c) {
  return 1 / std::sqrt(n.variance[c] + n.epsilon);
}

float scale_of(const Normalization& n, Index c) {
  return float((n.gamma ? n.gamma[c] : 1.0f) * inverse_deviation(n, c));
}

// What the pass before the activation needs, at each position of a line.
struct Standardised {
  const float *x, *addend;
  float *mean, *scale, *offset;

  Standardised(const Normalization& n, const Lines& lines, float* memory)
      : x(n.x),
        addend(n.addend),
        mean(memory),
        scale(mean + lines.width),
        offset(scale + lines.width) {
    lines.spread(mean, [&](Index c) { return n.mean[c]; });
    lines.spread(scale, [&](Index c) { return scale_of(n, c); });
    lines.spread(offset, [&](Index c) { return n.beta ? n.beta[c] : 0.0f; });
  }

  // Folding the mean into the offset would save nothing, and lose digits when the mean is large.
  template <class Lanes>
  DNN_INLINE Vector centred(Index i, Index j, Lanes lanes) const {
    return load(x + i, lanes) - load(mean + j, lanes);
  }

  template <class Lanes>
  DNN_INLINE Vector at(Index i, Index j, Lanes lanes) const {
    const Vector z = centred(i, j, lanes) * load(scale + j, lanes) + load(offset + j, lanes);
    return addend ? z + load(addend + i, lanes) : z;
  }
};

void batch_norm(const Normalization& n, float* y) {
  const Lines lines(n.table);
  const Buffer constants(3 * lines.width);
  const Standardised z(n, lines, constants.data());
  specialised(n.activation, [&](auto chosen) {
    lines.parallel_each([=](Index i, Index j, auto lanes) {
      stream(y + i, activated(z.at(i, j, lanes), chosen()), lanes);
    });
  });
}

// The activation's input is computed again in each pass, which costs less than reading it.
void batch_norm_backward(const Normalization& n, const float* dy, bool batch_statistics,
                         const NormalizationGradients& out) {
  const Lines lines(n.table);
  const Buffer constants(5 * lines.width);
  const Standardised z(n, lines, constants.data());
  float *drift = z.offset + lines.width, *tilt = drift + lines.width, *dz = out.daddend;
  const ChannelSums sums(lines, [&](Range range, SumPair<float> block, SumPair<double> totals) {
    specialised(n.activation, [&](auto chosen) {
      lines.add_each(range, block.first, block.second, [=](Index i, Index j, auto lanes) {
        const Vector centred = z.centred(i, j, lanes);
        const Vector slope =
            activated_backward_from_input(z.at(i, j, lanes), load(dy + i, lanes), chosen());
        if (dz) stream(dz + i, slope, lanes);
        return VectorPair{slope, slope * centred};
      });
    });
    add_to(totals.first, block.first, lines.width);
    add_to(totals.second, block.second, lines.width);
  });
  for (Index c = 0; c < n.table.channels; ++c) {
    out.dbeta[c] = float(sums.first(c));
    out.dgamma[c] = n.table.rows ? float(sums.second(c) * inverse_deviation(n, c)) : 0.0f;
  }
  if (!out.dx || n.table.rows == 0) return;
  const double share = 1.0 / n.table.rows;
  lines.spread(drift, [&](Index c) { return float(sums.first(c) * share); });
  lines.spread(tilt, [&](Index c) { return float(out.dgamma[c] * inverse_deviation(n, c) * share); });
  specialised(dz ? Activation{} : n.activation, [&](auto chosen) {
    lines.parallel_each([=, dx = out.dx, from = dz ? dz : dy](Index i, Index j, auto lanes) {
      Vector slope = activated_backward_from_input(z.at(i, j, lanes), load(from + i, lanes), chosen());
      if (batch_statistics) {
        slope -= load(drift + j, lanes) + z.centred(i, j, lanes) * load(tilt + j, lanes);
      }
      stream(dx + i, slope * load(z.scale + j, lanes), lanes);
    });
  });
}
