#include "kernels/portable/parts/stager.h"

namespace nnpass::portable {

void Stager::assign(const ir::Expr& exists, const ir::Expr& row, const ir::Expr& column, int variables) {
  vectors_.push_back({exists, row, column});
  for (int i = 0; i < variables; ++i)
    vectors_.back().variables.push_back(w_.variable(ir::number(DataType::u32, 0)));
}

void Stager::fetch_vectors(int width, const std::function<ir::Expr(const Vector&, int)>& element) {
  for (Vector& vector : vectors_) {
    std::vector<ir::Expr> elements;
    for (int i = 0; i < width; ++i) elements.push_back(element(vector, i));
    if (vector.variables.empty()) {
      vector.pending.emplace(w_, type_, std::move(elements));
    } else {
      // A vector of float32 that will be stored as 16-bit floats takes two loads.
      auto variable = vector.variables.begin();
      const int in_load = std::min(width, kVectorBytes / byte_size(type_));
      for (auto first = elements.begin(); first != elements.end(); first += in_load) {
        for (const ir::Expr& word : load_packed(w_, type_, {first, first + in_load}))
          w_.set(*variable++, word);
      }
    }
  }
}

void Stager::stage() const {
  for (const Vector& vector : vectors_) {
    w_.when(vector.exists, [&] {
      std::vector<ir::Expr> words = vector.pending ? vector.pending->finish(w_) : std::vector<ir::Expr>();
      for (const codegen::Variable word : vector.variables) words.push_back(w_.get(word));
      if (type_ == DataType::u8) {
        // Flipping the top bit of each byte subtracts 128.
        for (ir::Expr& word : words) word = word ^ ir::number(DataType::u32, 0x80808080);
      }
      store(vector, std::move(words));
    });
  }
}

}  // namespace nnpass::portable
